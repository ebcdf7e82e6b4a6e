"""Whole processes, from the start of Python to its exit: what a user waits for."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from harness import Case
from waiting import compile_bytecode

LOCAL_LEVEL = """
import sys, pandas as pd, statsmodels.api as sm
table = pd.read_csv(sys.argv[1])
fit = sm.tsa.UnobservedComponents(table.v, "local level").fit(disp=False)
if sys.argv[3] == "forecast":
    table = fit.get_forecast(200).summary_frame().rename(columns={"mean": "v_estimate"})
else:
    table["v_estimate"], table["v_sd"] = fit.level.smoothed, fit.level.smoothed_cov**0.5
table.to_csv(sys.argv[2], index=False)
"""
COPY = """
import sys, duckdb
wider = "v / 3 AS v_estimate, abs(v) / 7 AS v_sd, v / 9 AS v_lower, v / 11 AS v_upper, v > 9 AS v_outlier"
duckdb.sql(f"COPY (SELECT *, {wider} FROM '{sys.argv[1]}') TO '{sys.argv[2]}'")
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True).returncode


def log(path, rows):
    rng = np.random.default_rng()
    v = np.round(0.1 * rng.normal(size=rows).cumsum() + rng.normal(size=rows), 4)
    with duckdb.connect() as connection:
        connection.register("log", {"t": np.round(0.01 * np.arange(rows), 2), "v": v})
        connection.execute(f"COPY log TO '{path}'")
    return path


def cases():
    compile_bytecode()
    for name, arguments, status in (("--help", ["--help"], 0), ("mistyped argument", ["smooth", "x", "--valeu"], 2)):
        yield Case(
            f"command: {name}",
            lambda arguments=arguments: python("-m", "unnoise", *arguments),
            "0.3 s",
            lambda: time.sleep(0.3),
            lambda ours, _, status=status: ours == status,
            target=1.0,
        )
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.csv"), Path(folder, "theirs.csv")

        def estimates():
            return (
                duckdb.sql(f"SELECT v_estimate FROM '{path}'").fetchnumpy()["v_estimate"] for path in (ours, theirs)
            )

        small = log(Path(folder, "small.csv"), 2003)
        for command in ("smooth", "forecast"):
            yield Case(
                f"command: {command}, 2003 rows",
                lambda command=command: python("-m", "unnoise", command, small, "-o", ours),
                "pandas and statsmodels script",
                lambda command=command: python("-c", LOCAL_LEVEL, small, theirs, command),
                lambda a, b: a == b == 0 and np.median(np.abs(np.subtract(*estimates()))) < 1,
                target=1.0,
            )
        large = log(Path(folder, "large.csv"), 1_000_003)
        yield Case(
            "command: smooth, 1 000 003 rows",
            lambda: python("-m", "unnoise", "smooth", large, "-o", ours),
            "DuckDB copy of the same width",
            lambda: python("-c", COPY, large, theirs),
            lambda a, b: a == b == 0 and {len(column) for column in estimates()} == {1_000_003},
            target=0.2,
        )
