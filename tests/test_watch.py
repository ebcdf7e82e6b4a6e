"""`unnoise watch` answers each row as it arrives, and survives being killed."""

import io
import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose

import unnoise as un
from unnoise.io import tail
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


def later_changed(kind, rng, rows=2000):
    """The truth and readings of a stream; some behave differently from row 600 on."""
    walk, noise, later = rng.normal(size=rows), rng.normal(size=rows), np.arange(rows) >= 600
    truth = {"trend": 0.003 * walk.cumsum().cumsum(), "wakes": 0.5 * (walk * later).cumsum()}.get(
        kind, 0.1 * walk.cumsum()
    )
    return truth, truth + noise * np.where(later & (kind == "noisier"), 2.5, 1.0)


@pytest.mark.parametrize("kind", ["trend", "wakes", "noisier"])
def test_calibration_of_a_stream_that_is_learnt_and_learnt_again(tmp_path, kind):
    inside = []
    for seed in range(100, 103):
        truth, y = later_changed(kind, np.random.default_rng(seed))
        table = watched(tmp_path, lines_of(y)).table
        inside.append((table["v_lower"] < truth) & (truth < table["v_upper"]))
    assert np.mean(inside, axis=0)[12:600].mean() > 0.88 and 0.91 < np.mean(inside, axis=0)[900:].mean() < 0.99


def test_calibration_while_only_a_few_readings_have_been_learnt_from(tmp_path):
    rng, rows = np.random.default_rng(100), 48
    truth = (rng.normal(size=(rows, 24)) * np.geomspace(0.1, 3, 24)).cumsum(axis=0)
    lines = [f"{k},{t},{value}\n" for (t, k), value in np.ndenumerate(truth + rng.normal(size=truth.shape))]
    table = watched(tmp_path, ["id,t,v\n", *lines], "--by", "id", "--time", "t").table
    assert 0.89 < np.mean(((table["v_lower"] < truth.ravel()) & (truth.ravel() < table["v_upper"]))[12 * 24 :]) < 0.99


def test_calibration_of_bands_flags_and_alarms_under_a_known_model(tmp_path, model):
    made = un.simulate(LEVEL, 20_000, rng=100)
    table = watched(tmp_path, lines_of(made.y), *model).table
    assert 0.94 < np.mean((table["v_lower"] < made.signal) & (made.signal < table["v_upper"])) < 0.96
    assert table["v_outlier"].mean() < 3e-4 and not table["v_change"].any()


def test_an_autoregression_that_has_no_form_between_its_steps(tmp_path):
    model, y = LEVEL + un.autoregressive(1, [-0.5], 0.5, step=1.0), signal(50)[1]
    un.save_model(model, tmp_path / "model.json")
    table = watched(tmp_path, lines_of(y), "--model", tmp_path / "model.json").table
    assert_allclose(table["v_estimate"], un.filter(model, y, method=un.Robust()).signal)


def test_calibration_of_readings_that_come_in_coarse_steps(tmp_path):
    rng = np.random.default_rng(100)
    truth = 0.02 * rng.normal(size=2000).cumsum()
    table = watched(tmp_path, lines_of(np.round(truth + 0.05 * rng.normal(size=2000)))).table
    assert np.mean(((table["v_lower"] < truth) & (truth < table["v_upper"]))[400:]) > 0.92
    assert not watched(tmp_path, lines_of(1 * (rng.random(1000) < 0.1))).table["v_outlier"].any()


def test_a_stuck_sensor_is_followed_when_it_revives(tmp_path):
    truth, y = signal(1500, seed=2)
    y[300:1000] = y[299]
    table = watched(tmp_path, lines_of(y), "--learn", 48).table
    assert np.mean(((table["v_lower"] < truth) & (truth < table["v_upper"]))[1300:]) > 0.85


def test_a_state_of_version_1_goes_on(tmp_path):
    shutil.copy(Path(__file__).parent / "samples" / "watch-version-1.json", tmp_path / "state")  # has seen 30 rows
    done = watched(tmp_path, lines_of(signal(80)[1]), "--learn", 48, "--lag", 0, "--state", tmp_path / "state")
    table = pd.read_csv(io.StringIO(done.out), header=None)
    assert list(table[0]) == list(range(30, 80)) and (table[3] > 0).all() and "Watched 80 rows" in done.err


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


def untidy_log(times):
    """Two sensors with error bars, gaps, codes, wild readings, jumps, rising noise, late rows and rubbish."""
    rng, rows = np.random.default_rng(5), np.arange(900)
    y = signal(900, 5)[1] + 8 * (rows // 150 % 2) + 12 * (rng.random(900) < 0.02)
    y = np.round(y + 2 * rng.normal(size=900) * (rows > 450), 3).astype(object)
    y[rng.random(900) < 0.03], y[[200, 640]], y[333] = "", -999, "oops"
    stamps = {
        "numbers": np.round(np.cumsum(rng.uniform(0, 2, 900)), 2),
        "dates": np.datetime64("2026-01-01T00:00:00.000") + np.cumsum(rng.integers(0, 2000, 900)),
        "even": rows,
    }[times]
    lines = [f"{'abaaa'[k % 5]},{stamps[k]},{y[k]},{rng.uniform(0, 1):.2f}\n" for k in rows]
    for row, late in ((100, 3), (400, 40), (701, 2)):
        lines.insert(row + late, lines.pop(row))
    return ["id,t,v,e\n", *lines[:500], "a,noon,1,1\n", '"b\n', 'c",1,1,1\n', *lines[500:]]


@pytest.mark.parametrize(
    ("times", "saved", "options"),
    [
        ("numbers", LEVEL, ["--time", "t", "--error", "e", "--by", "id"]),
        ("dates", un.local_trend(0.1, 0.01, 1.0), ["--lag", 0]),
        ("dates", un.local_trend(0.1, 0.01, 1.0), ["--error", "e", "--no-robust"]),
        ("even", LEVEL + un.autoregressive(2, [0.5, 0.2], 0.4, step=1.0), ["--time", "t"]),
        ("even", LEVEL, ["--time", "none", "--no-robust", "--lag", 0]),
        ("even", None, ["--time", "t", "--learn", 24]),
        ("even", un.local_level(), ["--time", "none", "--learn", 200]),
    ],
)
def test_rows_that_wait_give_what_rows_that_trickle_do(tmp_path, monkeypatch, times, saved, options):
    if saved is not None:
        un.save_model(saved, tmp_path / "model.json")
        options = [*options, "--model", tmp_path / "model.json"]
    runs, take_run = [], un.OnlineFilter.take_run
    monkeypatch.setattr(un.OnlineFilter, "take_run", lambda *given: runs.append(take_run(*given)) or runs[-1])
    at_once = watched(tmp_path, untidy_log(times), "--value", "v", *options)
    assert sum(map(len, runs)) > 600 and len(at_once.table) == 902
    monkeypatch.setattr(tail, "_CHUNK", 8)
    assert watched(tmp_path, untidy_log(times), "--value", "v", *options) == at_once


@pytest.mark.parametrize("minutes", [0.01, 10, 40, 60])
def test_local_times_across_the_end_of_summer_time(tmp_path, model, minutes):
    start = pd.Timestamp("2026-10-25 01:00", tz="UTC") - pd.Timedelta(minutes=9 * minutes)
    stamps, y = pd.date_range(start, periods=20, freq=pd.Timedelta(minutes=minutes)).floor("s"), signal(20)[0]
    rows = [f"{t:%F %X},{v}\n" for t, v in zip(stamps.tz_convert("Europe/Berlin"), y, strict=True)]
    done = watched(
        tmp_path, ["t,v\n", *rows, "2027-03-28 02:30,1\n"], *model, "--timezone", "Europe/Berlin", "--no-robust"
    )
    assert_allclose(done.table["v_sd"][:20], un.filter(LEVEL, y, times=stamps).signal_sd)
    assert "Line 22: not used: clocks in Europe/Berlin skipped" in done.err


def test_quoted_line_breaks_also_across_a_restart(tmp_path, model):
    text = [
        't,"the\nnote",v\n',
        '0,"one\n\n# two, ""2""\nthree",1.5\n',
        '1,"cut\n',
        '2,"whole",2.5\n',
        '3,5" pipe,2.0\n',
    ]
    done = watched(tmp_path, text, *model, "--time", "t", "--value", "v")
    assert_allclose(done.table[["t", "v"]].T, [[0, 1, 2, 3], [1.5, np.nan, 2.5, 2.0]])
    options = [*model, "--time", "t", "--value", "v", "--state", tmp_path / "state", "-o", tmp_path / "out.csv"]

    def interrupted(*_):
        yield "".join(text).encode().splitlines()[:4]
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tail, "follow", interrupted)
        watched(tmp_path, text, *options)
    assert watched(tmp_path, text, *options).code == 0 and (tmp_path / "out.csv").read_text() == done.out


@pytest.mark.parametrize(
    ("name", "times", "gaps"),
    [
        ("t", [99_999, 100_001, 100_002, 100_012], [2, 1, 10]),  # 100001 is no January of the year 1000
        ("date", [45356, 45356.5, 45358, 45359], [43200, 129600, 86400]),
        ("time", [45356, 45356.5, 45358, 45359], [0.5, 1.5, 1]),
        ("time", [*range(235952, 235960), 0, 1], [1] * 9),
        ("date", ["11/03/2024", "12/03/2024", "13/03/2024", "01/04/2024"], [86400, 86400, 19 * 86400]),
    ],
)
def test_times_mean_what_they_do_to_the_other_commands(tmp_path, model, name, times, gaps):
    done = watched(tmp_path, [f"{name},v\n", *(f"{t},1.{k}\n" for k, t in enumerate(times))], *model)
    expected = un.filter(LEVEL, np.zeros(len(times)), times=np.cumsum([0, *gaps])).signal_sd
    assert_allclose(done.table["v_sd"], expected)


def test_what_cannot_be_read_is_named(tmp_path, model):
    assert "--day-first" in watched(tmp_path, ["date,v\n", "01/02/2024,1\n"], *model).err
    assert "JSON Lines" in watched(tmp_path, ["[\n", '{"v": 1}\n'], *model).err
    assert "Line 2: not used" in watched(tmp_path, ["t,v\n", "about 0.5,1\n", "1,2\n", "2,3\n", "3,4\n"], *model).err
    done = watched(tmp_path, ["t\tv\n", "0\t1,234\n", "1\t1,250\n"], *model)
    assert done.code == 2 and "--decimal" in done.err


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
