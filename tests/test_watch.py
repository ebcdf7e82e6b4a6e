"""`unnoise watch` answers each row as it arrives, and survives being killed."""

import io
import json
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose

import unnoise as un
from unnoise.streams import files, journal

LEVEL = un.local_level(0.1, 1.0)
COMMAND = [sys.executable, "-m", "unnoise", "watch"]


def signal(rows, seed=0):
    """The truth, and readings with an outlier at three fifths and a jump at four fifths of their length."""
    rng = np.random.default_rng(seed)
    truth = 20 + 0.1 * rng.normal(size=rows).cumsum() + 9 * (np.arange(rows) >= rows * 4 // 5)
    return truth, np.round(truth + rng.normal(size=rows) + 15 * (np.arange(rows) == rows * 3 // 5), 4)


def lines_of(y):
    return ["t,v\n", *(f"{t},{value}\n" for t, value in enumerate(y))]


@pytest.fixture
def model(tmp_path):
    un.save_model(LEVEL, tmp_path / "model.json")
    return ["--model", tmp_path / "model.json"]


def watched(tmp_path, text, *options):
    (tmp_path / "in.csv").write_text("".join(text), encoding="utf-8")
    return unnoise("watch", tmp_path / "in.csv", "--no-follow", *options)


def test_equals_the_robust_filter_and_raises_one_alarm(tmp_path, model):
    y = signal(200)[1]
    done = watched(tmp_path, lines_of(y), *model, "--plot", tmp_path / "plot.png", "--report", tmp_path / "report.html")
    table, batch = done.table, un.filter(LEVEL, y, method=un.Robust())
    assert list(table) == ["t", "v", "v_estimate", "v_sd", "v_lower", "v_upper", "v_outlier", "v_change"]
    assert_allclose(table[["v_estimate", "v_sd"]].T, [batch.signal, batch.signal_sd], rtol=1e-9)
    assert table["v_outlier"][120] and list(table["v_outlier"]) == list(batch.outlier)
    assert len(alarms := np.flatnonzero(table["v_change"])) == 1 and 160 <= alarms[0] <= 164
    assert "Change in v" in done.err and (tmp_path / "report.html").exists()


@pytest.mark.parametrize("scale", [1.0, 1e-9])
def test_calibration_with_a_model_learnt_from_the_first_rows(tmp_path, scale):
    truth, y = signal(1500, seed=3)
    table = watched(tmp_path, lines_of(y * scale), "--save-model", tmp_path / "learnt.json").table
    assert len(table) == 1500 and table["v_estimate"].notna().all() and table["v_sd"][12:].notna().all()
    assert 0.88 < np.mean(((table["v_lower"] < truth * scale) & (truth * scale < table["v_upper"]))[400:]) < 0.99
    assert table["v_outlier"][900] and table["v_outlier"].sum() < 10
    assert [1200 <= row <= 1204 for row in np.flatnonzero(table["v_change"])] == [True]
    assert un.load_model(tmp_path / "learnt.json").noise_sd == pytest.approx(scale, rel=0.15)


def test_a_drift_too_slow_to_see_while_learning_is_followed(tmp_path):
    truth = np.arange(3000) / 3000
    table = watched(tmp_path, lines_of(truth + np.random.default_rng(1).normal(size=3000)), "--learn", 96).table
    assert np.mean(((table["v_lower"] < truth) & (truth < table["v_upper"]))[1500:]) > 0.85


def test_a_sensor_that_starts_flat(tmp_path):
    table = watched(tmp_path, lines_of([20.0] * 30 + list(signal(100)[1][:50]))).table
    assert (table["v_estimate"][:30] == 20).all() and (table["v_sd"][50:] > 0).all()


def test_bad_rows_are_reported_and_the_rest_go_on(tmp_path, model):
    rows = ["t,v\n", "0,1\n", "1,2\n", "3,NA\n", "2,1.5\n", "4,oops\n", "t,v\n", "# note\n", "5,-999\n", ",7\n"]
    done = watched(tmp_path, [*rows, "6,1,2,3\n", "0.5,9\n", "7,2"], *model, "--lag", 2)
    expected = un.filter(LEVEL, [1, 2, 1.5, 2], times=[0, 1, 2, 7]).signal[-1]
    assert len(done.table) == 9 and done.table["v_estimate"].iloc[-1] == pytest.approx(expected)
    for cause in (
        "Line 6: 'oops'",
        "Line 10: not used: it has no time",
        "Line 11: ",
        "Line 12: ",
        "lag=2",
        "1 code(s)",
    ):
        assert cause in done.err


@pytest.mark.parametrize("form", ["semicolons", "json", "unix", "day and clock", "midnight"])
def test_rows_as_loggers_write_them(tmp_path, model, form):
    y, stamps = [1.5, 2.25, 1.75, 2.5], pd.to_datetime("2026-05-31 23:59:58") + pd.to_timedelta([0, 1, 3, 7], "s")
    head, line = {
        "semicolons": ("\ufeffLogger 7\nZeit;v\n", lambda t, v: f"{t:%d.%m.%Y %X};{str(v).replace('.', ',')}\r\n"),
        "json": ("", lambda t, v: json.dumps({"time": t.isoformat(), "v": v}) + "\n"),
        "unix": ("timestamp,v\n", lambda t, v: f"{int(t.timestamp() * 1000)},{v}\n"),
        "day and clock": ("date\ttime\tv\n", lambda t, v: f"{t:%F\t%X}\t{v}\n"),
        "midnight": ("time,v\n", lambda t, v: f"{t:%X},{v}\n"),
    }[form]
    table = watched(tmp_path, [head, *map(line, stamps, y)], *model).table
    assert_allclose(table["v_estimate"], un.filter(LEVEL, y, times=[0, 1, 3, 7]).signal)


def test_groups_and_text_that_looks_like_a_formula(tmp_path, model):
    rows = ["id,t,v\n", "=a,0,1\n", "b,0,10\n", "=a,1,2\n", "b,2,11\n"]
    table = watched(tmp_path, rows, *model, "--by", "id", "--time", "t").table
    assert list(table["id"]) == ["'=a", "b", "'=a", "b"]
    assert_allclose(table["v_estimate"][[1, 3]], un.filter(LEVEL, [10, 11], times=[0, 2]).signal)


@pytest.mark.parametrize("later", ["whole", "rest", "overlap"])
def test_resuming_with_a_replayed_or_a_new_input(tmp_path, later):
    lines, options = (
        lines_of(signal(130)[1]),
        ["--learn", 40, "--state", tmp_path / "state", "-o", tmp_path / "out.csv"],
    )
    expected = watched(tmp_path, lines, "--learn", 40).out
    for stop in (20, 70):
        assert watched(tmp_path, lines[:stop], *options).code == 0
    assert watched(tmp_path, lines[:1] + lines[{"whole": 1, "rest": 70, "overlap": 60}[later] :], *options).code == 0
    assert (tmp_path / "out.csv").read_text() == expected
    assert "other options" in watched(tmp_path, lines, *options, "--lag", 1).err


@pytest.mark.parametrize("moment", ["before saving", "after saving", "while writing", "after writing"])
def test_a_crash_at_each_step_of_a_commit(tmp_path, model, monkeypatch, moment):
    lines, options = lines_of(signal(50)[1]), [*model, "--state", tmp_path / "state", "-o", tmp_path / "out.csv"]
    watched(tmp_path, lines[:20], *options)
    save, write = files.write, journal.Journal.write

    def crashing_save(*arguments):
        save(*arguments) if moment != "before saving" else None
        if "saving" in moment:
            raise OSError("crash")

    def crashing_write(self, text):
        write(self, text[: len(text) // 2] if moment == "while writing" else text)
        if text:
            raise OSError("crash")

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", crashing_save)
        patch.setattr(journal.Journal, "write", crashing_write)
        assert "crash" in watched(tmp_path, lines[:40], *options).err
    assert watched(tmp_path, lines, *options).code == 0
    assert (tmp_path / "out.csv").read_text() == watched(tmp_path, lines, *model).out


def test_an_output_with_rows_is_not_touched(tmp_path, model):
    (tmp_path / "out.csv").write_text("precious")
    assert "holds rows already" in watched(tmp_path, lines_of([1, 2]), *model, "-o", tmp_path / "out.csv").err
    assert (tmp_path / "out.csv").read_text() == "precious"


def test_each_row_of_a_pipe_is_answered_before_the_next(tmp_path, model):
    watched(tmp_path, lines_of([1, 2]), *model)  # compile here
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*COMMAND, "-", *model], **pipes) as process:
        timer = threading.Timer(120, process.kill)
        timer.start()
        lines, answers = lines_of([1.0, 2.0, 1.5]), []
        process.stdin.write(lines[0])
        for line in lines[1:]:
            process.stdin.write(line)
            answers += [process.stdout.readline() for _ in range(1 if answers else 2)]
        process.stdin.close()
        assert process.wait() == 0
        timer.cancel()
    assert_allclose(pd.read_csv(io.StringIO("".join(answers)))["v_estimate"], un.filter(LEVEL, [1, 2, 1.5]).signal)


def test_killed_at_random_moments_while_a_file_grows(tmp_path, model):
    rng, text = np.random.default_rng(0), "".join(lines_of(signal(3000)[1]))
    expected, log, out = watched(tmp_path, [text], *model).out, tmp_path / "log.csv", tmp_path / "out.csv"
    arguments, written = [log, *model, "--state", tmp_path / "state", "-o", out], 0
    out.touch()
    with log.open("w", buffering=1) as growing:

        def grow():
            nonlocal written
            more = text[written : written + rng.integers(1, 200)]  # lines arrive in halves too
            written += growing.write(more)
            growing.flush()

        for _ in range(5):
            size, deadline = out.stat().st_size, time.monotonic() + 120
            for _ in range(5):
                grow()
            with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
                while out.stat().st_size == size and process.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.01)
                for _ in range(rng.integers(20, 60)):
                    grow()
                    time.sleep(rng.uniform(0, 0.005))
                assert process.poll() is None
                process.kill()
        growing.write(text[written:])
    assert 0 < out.stat().st_size < len(expected)
    assert unnoise("watch", *arguments, "--no-follow").code == 0
    assert out.read_text() == expected


def test_decodes_as_the_other_commands_do(tmp_path, model):
    def saved(data, *options):
        (tmp_path / "in.csv").write_bytes(data)
        return unnoise("watch", tmp_path / "in.csv", "--no-follow", *model, *options)

    text = "t,température\n0,1.5\n1,2.5\n\n2,2.0\n"
    clean = saved(text.encode())
    assert clean.table["température"].tolist() == [1.5, 2.5, 2.0]
    assert saved(text.encode("cp1252")).out == saved(text.encode("utf-8-sig")).out == clean.out
    assert saved(text.encode("cp850"), "--encoding", "cp850").out == clean.out
    assert saved(text.replace("\n", "\r").encode()).out == clean.out
    assert saved(text.replace("\n1,", "\n\0\0" + "1,").encode()).out == clean.out
    assert "UTF-16" in saved(text.encode("utf-16")).err
    assert "not known" in saved(text.encode(), "--encoding", "nonesuch").err
