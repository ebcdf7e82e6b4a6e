"""Every command as a whole process, first run ever and warm, with its peak memory: python benchmarks/waiting.py"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import unnoise

COMMANDS = {  # options, and the rows of the large file
    "smooth": (["--value", "a"], 200_003),
    "forecast": (["--value", "a"], 200_003),
    "changes": (["--value", "a"], 200_003),
    "moments": (["--value", "a", "--error", "error"], 200_003),
    "trajectory": (["--value", "a"], 200_003),
    "denoise": (["--value", "a"], 20_003),
    "separate": (["--value", "a", "--value", "b"], 200_003),
    "watch": (["--value", "a"], 200_003),
}


def compile_bytecode():
    """As an install does, and the peers have it. Under PYTHONDONTWRITEBYTECODE a checkout would have none."""
    compileall.compile_dir(Path(unnoise.__file__).parent, quiet=1)


def log(path, rows):
    rng, t = np.random.default_rng(), np.arange(rows)
    wave, spikes = 3 * np.sin(np.cumsum(0.2 + 0.05 * rng.normal(size=rows))), rng.laplace(size=rows)
    table = np.column_stack([t, wave + spikes, wave - spikes + 0.2 * rng.normal(size=rows), rng.uniform(0.5, 1, rows)])
    np.savetxt(path, table, "%.8g", ",", header="time,a,b,error", comments="")
    return path


def run(command, file, cache):
    """Seconds and peak megabytes. The file comes through a pipe for `watch`, which would otherwise wait for more."""
    arguments = [sys.executable, "-m", "unnoise", command, "-" if command == "watch" else file, "--time", "time"]
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    with open(file) as source:
        process = subprocess.Popen(
            arguments + COMMANDS[command][0],
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"unnoise {command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main():
    compile_bytecode()
    print("| command | first run ever | 101 rows | large file | its time | its peak MB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        small = log(Path(folder, "small.csv"), 101)
        for command in sys.argv[1:] or COMMANDS:
            cache, rows = Path(folder, command), COMMANDS[command][1]
            first, warm = run(command, small, cache)[0], run(command, small, cache)[0]
            large = log(Path(folder, "large.csv"), rows)
            seconds, peak = min(run(command, large, cache) for _ in range(2))
            print(
                f"| {command} | {first:.1f} s | {warm:.2f} s | {rows} rows | {seconds:.2f} s | {peak:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
