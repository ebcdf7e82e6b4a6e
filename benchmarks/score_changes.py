"""Print the accuracy of `changepoints`: python benchmarks/score_changes.py [--runs N] [--only TEXT] [--tcpd FOLDER]."""

import argparse

import numpy as np
from change_cases import CHANGING, STEADY
from change_scores import annotated_series, covering, f1_score

import unnoise as un


def score_real(folder):
    averaged = []
    for name, y, marks, real in annotated_series(folder):
        found = un.changepoints(y).locations
        scores = f1_score(marks, found), covering(marks, found, len(y))
        averaged += [scores] * real
        print(f"{name:34} F1 {scores[0]:.3f}  covering {scores[1]:.3f}  {found.tolist()}")
    print(
        "mean of the {} real, complete series: F1 {:.3f}, covering {:.3f}".format(len(averaged), *np.mean(averaged, 0))
    )


def score_simulated(runs, only):
    for name in (name for name in STEADY if only in name):
        alarms = [len(un.changepoints(STEADY[name](np.random.default_rng(seed))).locations) > 0 for seed in range(runs)]
        print(f"{name:34} {np.mean(alarms):.1%} report a change")
    for name in (name for name in CHANGING if only in name):
        scores, inside = [], []
        for seed in range(max(runs // 4, 1)):
            y, truth = CHANGING[name](np.random.default_rng(seed))
            found = un.changepoints(y)
            scores.append((f1_score([truth], found.locations), covering([truth], found.locations, len(y))))
            inside += [np.any((low <= truth) & (truth <= high)) for low, high in found.interval]
        print(
            "{:34} F1 {:.2f}  covering {:.2f}  intervals hold {:.0%}".format(name, *np.mean(scores, 0), np.mean(inside))
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=80, help="series of each steady kind; a quarter as many with changes"
    )
    parser.add_argument("--only", default="", help="run only the kinds whose names hold this text")
    parser.add_argument("--tcpd", help="score this copy of the Turing Change Point Dataset instead")
    options = parser.parse_args()
    if options.tcpd:
        score_real(options.tcpd)
    else:
        score_simulated(options.runs, options.only)
