"""Tables and audio read back as written, text stays text, and a failed write leaves the old file whole."""

import errno
import json
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from unnoise.io.atomic import replacing
from unnoise.io.audio import audio_blocks, read_audio, write_audio
from unnoise.io.readings import Request, read_readings
from unnoise.io.writing import MAX_XLSX_ROWS, write_table

TIMES = np.array(["2024-01-01T00:00:00.250", "2024-01-02", "2024-01-03"], "M8[ms]")
TEXTS = ["=1+1", "@SUM(A1)", "-2+3", "{=1}", "http://example.org", 'a "b", c', "-5"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "json", "xlsx", "CSV"])
def test_a_table_reads_back(tmp_path, suffix):
    path, name, values = tmp_path / f"it's [out].{suffix}", 'a "b"); DROP', [0.125, np.nan, -3e-12]
    write_table({"time": TIMES, name: np.array(values), "wild": np.array([True, False, False])}, path)
    readings = read_readings(path, Request(value=[name]))
    assert_array_equal(readings.times, TIMES)
    assert_array_equal(readings.y, values)
    assert list(tmp_path.iterdir()) == [path]


def test_dates_are_as_short_as_they_can_be_and_keep_their_zone(tmp_path):
    write_table({"day": TIMES[1:]}, tmp_path / "days.csv")
    assert (tmp_path / "days.csv").read_text() == "day\n2024-01-02\n2024-01-03\n"
    for path, read in ((tmp_path / "utc.csv", pd.read_csv), (tmp_path / "utc.parquet", pd.read_parquet)):
        write_table({"time": TIMES}, path, utc=True)
        assert pd.to_datetime(read(path).time).tolist() == pd.to_datetime(TIMES, utc=True).tolist()


def test_names_that_differ_only_in_case(tmp_path):
    write_table({"t": np.arange(2), "T": np.arange(2)}, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "t,T\n0,0\n1,1\n"
    columns = {"t": np.array(['a, "b"', "c\nd"], object), "T": np.array([0.1, np.nan])}
    rows = [{"t": 'a, "b"', "T": 0.1}, {"t": "c\nd", "T": None}]
    write_table(columns, tmp_path / "out.json")
    write_table(columns, tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.json").read_text()) == rows
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == rows
    write_table(columns | {"é" * 99: np.arange(2)}, tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert list(table) == ["t", "T", "é" * 99] and table["T"][0] == 0.1 and table["t"][1] == "c\nd"


def test_text_is_no_formula(tmp_path):
    for suffix in ("csv", "xlsx", "parquet"):
        write_table({"=name": np.array(TEXTS, object)}, tmp_path / f"out.{suffix}")
    assert pd.read_csv(tmp_path / "out.csv")["'=name"].tolist() == ["'" + text for text in TEXTS[:3]] + TEXTS[3:]
    assert pd.read_parquet(tmp_path / "out.parquet")["=name"].tolist() == TEXTS
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (t, "s", None) for t in ["=name", *TEXTS]
    ]


def test_too_many_rows_for_a_spreadsheet(tmp_path):
    with pytest.raises(ValueError, match="parquet"):
        write_table({"v": np.zeros(MAX_XLSX_ROWS + 1)}, tmp_path / "out.xlsx")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OSError, match=r"out\.csv"), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    write_table({"v": np.arange(1)}, link)
    assert link.is_symlink() and target.read_text() == "v\n0\n" and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_audio_keeps_its_samples_and_format(tmp_path, subtype):
    soundfile.write(tmp_path / "in.wav", np.random.default_rng(0).uniform(-1, 1, (1000, 2)), 22050, subtype)
    samples, format = read_audio(tmp_path / "in.wav")
    write_audio(tmp_path / "out.wav", samples, format)
    assert read_audio(tmp_path / "out.wav")[1] == format
    assert_array_equal(np.vstack(list(audio_blocks(tmp_path / "out.wav", 300))), samples)
    assert_array_equal(read_readings(tmp_path / "out.wav", Request(value=["2"])).y, samples[:, 1])
    write_audio(tmp_path / "loud.flac", 3 * samples, format)
    assert_allclose(read_audio(tmp_path / "loud.flac")[0], np.clip(3 * samples, -1, 1), atol=1e-4)
