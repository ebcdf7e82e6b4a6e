"""Time and peak memory of `unnoise smooth` on a made-up Parquet fleet: python benchmarks/large_fleet.py [ROWS]"""

import os
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

LENGTH, FILE_ROWS = 500, 2_000_000


def write_fleet(folder, rows):
    """Each file holds a stretch of time for every series, so every series must be gathered from all files."""
    rng, count = np.random.default_rng(), rows // LENGTH
    level, scale, stretch = np.zeros(count), rng.uniform(0.5, 2, count), max(FILE_ROWS // count, 1)
    for start in range(0, LENGTH, stretch):
        steps = np.arange(start, min(start + stretch, LENGTH))
        truth = level + 0.3 * rng.normal(size=(len(steps), count)).cumsum(axis=0)
        level, value = truth[-1], scale * (truth + rng.normal(size=truth.shape))
        value[rng.random(value.shape) < 0.05] = np.nan
        with duckdb.connect() as connection:
            columns = {"id": np.tile(np.arange(count), len(steps)), "t": steps.repeat(count), "v": value.ravel()}
            connection.register("part", columns)
            connection.sql("FROM part").write_parquet(str(folder / f"part-{start:03}.parquet"))


def main():
    rows = int(float(sys.argv[1])) if len(sys.argv) > 1 else 100_000_000
    with tempfile.TemporaryDirectory() as name:
        source, target = Path(name) / "in", Path(name) / "out"
        source.mkdir()
        write_fleet(source, rows)
        command = [sys.executable, "-m", "unnoise", "smooth", source, "--by", "id", "--time", "t", "-o", target]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        if status or len(duckdb.read_parquet(f"{target}/*")) != rows // LENGTH * LENGTH:
            sys.exit("the output is not complete")
    print(f"{rows} rows in {seconds:.1f} s ({cpu:.1f} s of CPU); peak memory {usage.ru_maxrss / 2**20:.2f} GB")
    print(f"At that rate a billion readings take {cpu / rows * 1e9 / 3600:.2f} core-hours.")


if __name__ == "__main__":
    main()
