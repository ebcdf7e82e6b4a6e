"""The two scores of the Turing Change Point Dataset (van den Burg and Williams 2020), and its series."""

import json
from pathlib import Path

import numpy as np


def _matched(marked, found, margin):
    left, count = set(found), 0
    for point in sorted(marked):
        near = sorted((abs(point - x), x) for x in left if abs(point - x) <= margin)
        if near:
            left.remove(near[0][1])
            count += 1
    return count


def f1_score(marks, found, margin=5):
    """`marks` holds one list of changes for each annotator. Row 0 counts as a change for everyone."""
    marks, found = [{0, *points} for points in marks], {0, *map(int, found)}
    precision = _matched(set().union(*marks), found, margin) / len(found)
    recall = np.mean([_matched(points, found, margin) / len(points) for points in marks])
    return 2 * precision * recall / (precision + recall)


def covering(marks, found, rows):
    ours, scores = np.unique([0, *found, rows]), []
    for points in marks:
        edges = np.unique([0, *points, rows])[:, None]
        shared = np.minimum(edges[1:], ours[1:]) - np.maximum(edges[:-1], ours[:-1])
        joined = np.maximum(edges[1:], ours[1:]) - np.minimum(edges[:-1], ours[:-1])
        scores.append((shared / joined).max(axis=1) @ np.diff(edges[:, 0]) / rows)
    return float(np.mean(scores))


def annotated_series(folder):
    """Yield (name, readings, marks, whether the benchmark averages over it) for a folder laid out like the dataset."""
    marks = json.loads(Path(folder, "annotations.json").read_text())
    for path in sorted(Path(folder, "series").glob("*.json")):
        y = np.array([column["raw"] for column in json.loads(path.read_text())["series"]], float).T
        real = not path.stem.startswith("quality_control") and not np.isnan(y).any()
        yield path.stem, y[:, 0] if y.shape[1] == 1 else y, list(marks[path.stem].values()), real
