"""What all commands share: messages and exit codes, groups, outputs, and the behaviour of the process."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from commands import unnoise

from unnoise.cli import COMMANDS

posix = pytest.mark.skipif(os.name != "posix", reason="signals and resource limits")


@pytest.fixture
def log(tmp_path):
    y = np.random.default_rng(0).normal(size=60)
    (tmp_path / "log.csv").write_text("t,v\n" + "".join(f"{k},{v:.3f}\n" for k, v in enumerate(y)))
    return tmp_path / "log.csv"


def process(job, *arguments, **settings):
    """The real entry point and frame, around a job given as source code in place of the smoother."""
    script = f"import unnoise.cli.smooth as s, unnoise.cli.frame as f, unnoise.cli as c\n{job}\nc.main()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, "smooth", *map(str, arguments)], **pipes, **settings)


LONG_TABLE = """
import numpy as np
f.announce_compiling = lambda: None
s.smooth_readings = lambda readings, learning: f.Outcome({"v": np.arange(500_000)})
"""


def test_help_and_mistakes_load_nothing_heavy():
    script = f"""
import sys
from unnoise.cli import execute
assert [execute([name, "--help"]) for name in {COMMANDS}] == [0] * {len(COMMANDS)}
assert [execute(["--help"]), execute(["smoth"]), execute(["smooth", "x.csv", "--valeu", "v"])] == [0, 2, 2]
assert not {{"numpy", "numba", "duckdb", "matplotlib", "rich"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--value", "w"], "the columns are 't', 'v'"),
        (["-o", "out.docx"], ".parquet"),
        (["-o", "nowhere/out.csv"], "folder does not exist"),
        (["-o", "log.csv"], "would replace the input"),
        (["--plot", "out.gif"], ".png"),
        (["-o", "same.csv", "--report", "same.csv"], "same name"),
        (["--model", "absent.json"], "absent.json"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(log, monkeypatch, arguments, cause):
    monkeypatch.chdir(log.parent)
    before, done = log.read_text(), unnoise("smooth", log, *arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1) and cause in done.err
    assert list(log.parent.iterdir()) == [log] and log.read_text() == before


def test_a_bad_group_is_named_and_the_others_go_on(tmp_path):
    y = np.random.default_rng(1).normal(size=(30, 2)) + np.array([0, 100])
    rows = "".join(f"{k},=a,{a}\n{k},[red]b\x1b[2J,{b}\n" for k, (a, b) in enumerate(y))
    (tmp_path / "fleet.csv").write_text("t,site,v\n0,lonely,1\n" + rows)
    done = unnoise("smooth", tmp_path / "fleet.csv", "--by", "site")
    means = done.table.groupby("site").v_estimate.mean()
    assert means["'=a"] == pytest.approx(0, abs=0.6) and means["[red]b\x1b[2J"] == pytest.approx(100, abs=0.6)
    assert "lonely" in done.err and "[red]b" in done.err and "\x1b" not in done.err


def test_json_is_strict_and_takes_the_place_of_the_table(log):
    done = unnoise("smooth", log, "--json", "-o", log.with_name("out.csv"))
    facts = json.loads(done.out, parse_constant=pytest.fail)
    assert facts["rows"] == 60 and facts["params"]["noise_sd"] == pytest.approx(0.9, abs=0.2)
    assert all(line in done.err for line in facts["summary"]) and log.with_name("out.csv").exists()


def test_standard_input_and_a_closed_pipe(log):
    with log.open() as file, process(LONG_TABLE, "-", stdin=file) as running:
        assert running.stdout.readline() == "v\n"
        running.stdout.close()
        assert running.wait() == 0
        assert running.stderr.read().splitlines() == ["Read 60 rows of 'v'.", "The time is taken from 't'."]


@posix
def test_a_full_disk_leaves_the_old_output(log):
    out = log.with_name("out.csv")
    out.write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    with process(LONG_TABLE + limit, log, "-o", out) as running:
        err = running.communicate()[1]
    assert running.returncode == 2 and err.count("\n") == 1 and "out.csv" in err
    assert out.read_text() == "old" and sorted(log.parent.iterdir()) == [log, out]


@posix
def test_ctrl_c_stops_a_running_kernel_and_leaves_nothing(log):
    endless = """
import numba
from unnoise.io.atomic import replacing

@numba.njit(nogil=True)
def spin(x):
    while x > 0.0:
        x = x * 0.5 + 1.0
    return x

def job(readings, learning):
    spin(0.0)
    with replacing("out.csv"):
        print("ready", flush=True)
        spin(1.0)

s.smooth_readings = job
"""
    with process(endless, log, cwd=log.parent) as running:
        try:
            assert running.stdout.readline() == "ready\n"
            time.sleep(0.2)
            start = time.perf_counter()
            running.send_signal(signal.SIGINT)
            assert running.wait(5) == 130 and time.perf_counter() - start < 1
        finally:
            running.kill()
        assert running.stderr.read() == "" and list(log.parent.iterdir()) == [log]


def test_only_a_run_that_compiles_says_so(log, tmp_path):
    job = """
import small
s.smooth_readings = lambda readings, learning: f.Outcome({"v": [small.twice(2.0)]})
"""
    source = "import numba\ndef twice(x):\n    return 2 * x\ntwice.__module__ = 'unnoise.cli'\n"
    (tmp_path / "small.py").write_text(source + "twice = numba.njit(cache=True)(twice)\n")
    errors = [process(job, log, cwd=tmp_path).communicate()[1] for _ in range(2)]
    assert [error.count("Compiling") for error in errors] == [1, 0]
