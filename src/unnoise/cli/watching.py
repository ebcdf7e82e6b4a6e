"""The work of `unnoise watch`: turning each line into a row of estimates, and all that must outlive a restart."""

import csv
import io
import math
from collections import Counter, deque
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from unnoise.cli.console import say
from unnoise.cli.frame import MAX_SHOWN, Outcome
from unnoise.io.numbers import is_sentinel_code
from unnoise.io.readings import Request
from unnoise.io.tail import Columns, find_columns
from unnoise.io.writing import csv_text
from unnoise.models.parameters import checked_count
from unnoise.results import Z95
from unnoise.streams.encoding import decode, encode
from unnoise.streams.rows import pack_stamp, unpack_stamp
from unnoise.streams.tracker import Tracker, Verdict

MAX_TRACKED = 10_000  # groups times columns
_PLOTTED = 5000  # the newest rows, which --plot and --report show
_SUFFIXES = ("", "_estimate", "_sd", "_lower", "_upper", "_outlier", "_change")
_DAY = 86400.0


@dataclass(frozen=True)
class Settings:
    request: Request
    models: Any  # None, a model, or models by name
    learn: int
    lag: int
    robust: bool

    def content(self) -> Any:
        named = {name: encode(value) for name, value in asdict(self.request).items() if value not in (None, (), [])}
        return named | {"model": encode(self.models), "learn": self.learn, "lag": self.lag, "robust": self.robust}

    def model_for(self, group: str, name: str) -> Any:
        if not isinstance(self.models, dict):
            return self.models
        keys = [key for key in (f"{group}/{name}", name) if key in self.models]
        if not keys and len(self.models) != 1:
            raise ValueError(f"--model has no model for {f'{group}/{name}'.lstrip('/')!r}")
        return self.models[next(iter(keys or self.models))]


def _text(value: float) -> str:
    return "" if value != value else repr(float(value))


class Watcher:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.counts = settings, Counter[str]()
        self.columns: Columns | None = None
        self.head: list[tuple[int, str]] = []  # the lines so far, until the columns are known
        self.trackers: dict[tuple[str, int], Tracker] = {}
        self.newest: dict[str, Any] = {}  # the latest time of each group
        self._resumed: dict[str, Any] = {}
        self._recent: deque[tuple[tuple[str, int], Any, float, Verdict]] = deque(maxlen=_PLOTTED)

    @property
    def header(self) -> str:
        columns = self.columns
        assert columns is not None
        when = columns.names[columns.time[0]] if len(columns.time) == 1 else "time" if columns.time else "row"
        names = [name + suffix for name in columns.value_names for suffix in _SUFFIXES]
        return _as_csv([list(map(csv_text, [*(columns.names[k] for k in columns.by), when, *names]))])

    def take(self, lines: list[tuple[int, str]]) -> str:
        """The output for some numbered lines."""
        header = ""
        if self.columns is None:
            self.head += lines
            self.columns = find_columns([line for _, line in self.head], self.settings.request)
            if self.columns is None:
                return ""
            lines, self.head, header = self.head, [], self.header
            for k in range(len(self.columns.values) * (not self.columns.by)):
                self._tracker("", k)
        return header + _as_csv([row for number, line in lines if (row := self._row(number, line))])

    def _tracker(self, group: str, k: int) -> Tracker:
        assert self.columns is not None
        if (group, k) not in self.trackers:
            if len(self.trackers) == MAX_TRACKED:
                raise ValueError(f"watch follows at most {MAX_TRACKED} series")
            settings = self.settings
            model = settings.model_for(group, self.columns.value_names[k])
            self.trackers[group, k] = Tracker(model, settings.learn, settings.lag, settings.robust)
        return self.trackers[group, k]

    def _complain(self, number: int, problem: str) -> None:
        self.counts["unused"] += 1
        say(f"Line {number}: {problem}")

    def _time(self, text: str, group: str) -> Any:
        assert self.columns is not None
        stamp, newest = self.columns.stamp(text, self.settings.request.day_first), self.newest.get(group)
        if newest is not None and isinstance(stamp, np.datetime64) != isinstance(newest, np.datetime64):
            raise ValueError(f"its time {text[:60]!r} is not of the same kind as the earlier ones")
        if newest is not None and isinstance(stamp, float) and ":" in text and stamp <= _DAY:  # count the midnights
            stamp += _DAY * math.ceil((newest - stamp) / _DAY - 0.5) if newest - stamp > _DAY / 2 else 0.0
        return stamp

    def _row(self, number: int, line: str) -> list[str] | None:
        columns = self.columns
        assert columns is not None
        try:
            if (cells := columns.cells(line)) is None:
                return None
        except ValueError as error:
            self._complain(number, f"not used, since {error}")
            return None
        group, when = cells[columns.by[0]] if columns.by else "", " ".join(cells[k] for k in columns.time)
        stamp, usable = None, True
        try:
            stamp = self._time(when, group) if columns.time else None
        except ValueError as error:
            usable = False
            self._complain(number, f"not used: {error}")
        if stamp is not None:
            if group in self._resumed and stamp <= self._resumed[group]:
                self.counts["repeated"] += 1
                return None
            self._resumed.pop(group, None)
            self.newest[group] = max(stamp, self.newest.get(group, stamp))
        row = [*[csv_text(group)] * bool(columns.by), csv_text(when) if columns.time else str(self.counts["rows"])]
        self.counts["rows"] += 1
        for k in range(len(columns.values)):
            value, found = self._reading(number, cells, group, k, stamp) if usable else (math.nan, Verdict(math.nan))
            numbers = (
                value,
                found.estimate,
                found.sd,
                found.estimate - Z95 * found.sd,
                found.estimate + Z95 * found.sd,
            )
            row += [*map(_text, numbers), str(found.outlier).lower(), str(found.change).lower()]
            self.counts["outliers"] += found.outlier
            self.counts["changes"] += found.change
            if found.change:
                say(f"Change in {f'{group} {columns.value_names[k]}'.strip()} at {row[len(columns.by)]}.")
        return row

    def _reading(self, number: int, cells: list[str], group: str, k: int, stamp: Any) -> tuple[float, Verdict]:
        assert self.columns is not None
        columns, missing, value = self.columns, self.settings.request.missing, math.nan
        try:
            tracker = self._tracker(group, k)
            try:
                value = columns.number(cells[columns.values[k]], missing)
            except ValueError as error:
                self._complain(number, f"{error}; it counts as missing")
            if "none" not in missing and is_sentinel_code(value) and not abs(value - tracker.last) < 0.02 * abs(value):
                value, self.counts["codes"] = math.nan, self.counts["codes"] + 1
            bar = columns.number(cells[columns.errors[k % len(columns.errors)]], missing) if columns.errors else None
            verdict = tracker.update(value, stamp, bar)
        except ValueError as error:
            self._complain(number, f"not used: {str(error).partition('; OnlineFilter')[0]}")
            return value, Verdict(math.nan)
        self._recent.append(((group, k), self.counts["rows"] if stamp is None else stamp, value, verdict))
        return value, verdict

    def content(self) -> dict[str, Any]:
        return {
            "settings": self.settings.content(),
            "columns": self.columns and asdict(self.columns),
            "head": self.head,
            "counts": self.counts,
            "newest": {group: pack_stamp(stamp) for group, stamp in self.newest.items()},
            "trackers": [[*key, tracker.content()] for key, tracker in self.trackers.items()],
        }

    def restore(self, content: dict[str, Any]) -> None:
        self.columns = columns = None if content["columns"] is None else Columns(**content["columns"])
        if columns:
            columns.check()
        self.head = [(int(number), str(line)) for number, line in content["head"]]
        self.counts = Counter({name: int(decode(count, {})) for name, count in content["counts"].items()})
        self.newest = {group: unpack_stamp(stamp) for group, stamp in content["newest"].items()}
        for group, k, own in content["trackers"]:
            self._tracker(str(group), checked_count(k, "column", 0)).restore(own)

    def skip_known_times(self) -> None:
        """The input is another than before, and may overlap it: skip each group's rows until they are new."""
        self._resumed = dict(self.newest)

    def models(self) -> dict[str, Any]:
        assert self.columns is not None
        named = {
            f"{group}/" * bool(group) + self.columns.value_names[k]: one for (group, k), one in self.trackers.items()
        }
        return {name: tracker.live.model for name, tracker in named.items() if tracker.live is not None}

    def outcome(self) -> Outcome:
        counts, models = self.counts, self.models()
        summary = [f"Watched {counts['rows']} rows: {counts['outliers']} outlier(s) and {counts['changes']} change(s)."]
        summary += [f"{name}: {model!r}" for name, model in list(models.items())[:MAX_SHOWN]]
        notes = {
            "unused": "reading(s) could not be used.",
            "codes": "code(s) such as -999 counted as missing (--missing none keeps them).",
            "repeated": "row(s) were no later than those of the last run, and were skipped.",
        }
        summary += [f"{counts[name]} {note}" for name, note in notes.items() if counts[name]]
        facts = {name: counts[name] for name in ("rows", "outliers", "changes", *notes)}
        return Outcome(None, summary, facts, [self._plot] * bool(self._recent), models)

    def _plot(self) -> Any:
        from unnoise.report.canvas import ALERT, draw_band, draw_readings, panels, plain
        from unnoise.report.estimate import draw_outliers

        assert self.columns is not None
        keys = list(dict.fromkeys(key for key, *_ in self._recent))[:6]
        figure, all_axes = panels(len(keys))
        for (group, k), axes in zip(keys, all_axes, strict=True):
            rows = sorted(
                ((t, y, *verdict) for key, t, y, verdict in self._recent if key == (group, k)), key=lambda r: r[0]
            )
            t, y, estimate, sd, wild, change = map(np.array, zip(*rows, strict=True))
            draw_readings(axes, t, np.where(wild, np.nan, y))
            draw_band(axes, t, estimate, estimate - Z95 * sd, estimate + Z95 * sd)
            draw_outliers(axes, t[wild], y[wild])
            for i, when in enumerate(t[change]):
                axes.axvline(when, color=ALERT, linewidth=1, label=None if i else "change alarm")
            axes.set_ylabel(plain(f"{group} {self.columns.value_names[k]}".strip()))
        all_axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderaxespad=0.2)
        return figure


def _as_csv(rows: list[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
