"""Files as people save them give the same readings as clean ones, or a message that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared

from unnoise.io.layout import MAX_COLUMNS
from unnoise.io.numbers import find_sentinels
from unnoise.io.readings import Request, read_readings

DAYS = np.arange("2024-01-12", "2024-01-17", dtype="M8[D]")
LEVELS = [1.5, -2.25, 3.0, 1234.5, 4.75]
ROWS = [f"{day},{level}" for day, level in zip(DAYS, LEVELS, strict=True)]
BODY = "\n".join(ROWS) + "\n"
CLEAN = "date,level\n" + BODY
FRAME = pd.DataFrame({"date": DAYS, "level": LEVELS})


@pytest.fixture
def read(tmp_path):
    def read(content, **request):
        path = tmp_path / "it's [a] log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_readings(path, Request(**request))

    return read


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": ("Messung Zürich, 20 °C\n\n" + CLEAN).encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "german thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "spaces": CLEAN.replace(",", "    "),
    "padded": CLEAN.replace(",", " ,  "),
    "bars": "| date | level |\n|---|---|\n" + "".join(f"| {row.replace(',', ' | ')} |\n" for row in ROWS),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Pier gauge,\n,\n" + CLEAN,
    "export details": "Exported,2024-02-01\nSerial,1234\nOperator,Kim\n" + CLEAN,
    "block of details": "lat,lon\n47.1,8.2\n" + CLEAN,
    "comments": "# a, b, c\n# it's 5\" long\n" + CLEAN.replace(ROWS[2], '# restart, "again\n' + ROWS[2]),
    "commented header": "# Gauge 4\n# date level\n" + BODY.replace(",", " "),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": "date,level\nUTC,m\n" + BODY,
    "dashes for units": "date,level\n,-\n" + BODY,
    "groups above names": "When,Water\n" + CLEAN,
    "logger's header": '"TOA5","CR1000","77","Table1"\n"date","level"\n"TS","m"\n"","Avg"\n' + BODY,
    "R's row numbers": '"date","level"\n' + "".join(f'"{k}",{row}\n' for k, row in enumerate(ROWS, 1)),
    "repeated header": CLEAN.replace(ROWS[3], "date,level\n" + ROWS[3]),
    "footer": CLEAN + "\nTotal,1241.5\nSource: the harbour office\n",
    "blank rows": CLEAN.replace(ROWS[2], "\n,\n  \n" + ROWS[2]) + ",\n,\n",
    "trailing separators": CLEAN.replace("\n", ",,,,,,\n"),
    "trailing separators in rows only": "date,level\n" + BODY.replace("\n", ",\n"),
    "newest first": "date,level\n" + "\n".join(reversed(ROWS)),
    "minus signs": CLEAN.replace("-2.25", "\u22122.25"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
    "units in cells": "date,level\n" + BODY.replace("\n", " m\n"),
    "power cut": CLEAN + "\0" * 2,
    "stray quote": "date,level,remark\n" + BODY.replace("\n", ',a 5" pipe\n'),
    "line break in a cell": "date,level,remark\n" + BODY.replace("\n", ",x\n").replace("3.0,x", '3.0,"two\nlines"'),
    "json lines": "".join(json.dumps({"date": str(d), "level": v}) + "\n" for d, v in zip(DAYS, LEVELS, strict=True)),
    "json array": FRAME.to_json(orient="records", date_format="iso", indent=2),
    "parquet": FRAME.to_parquet(),
    "dates across": "place," + ",".join(map(str, DAYS)) + "\nlevel," + ",".join(map(str, LEVELS)),
}


@pytest.mark.parametrize("form", SAME)
def test_same_readings_as_the_clean_file(read, form):
    for request in ({}, {"time": ["Date"], "value": ["LEVEL"]}):
        readings = read(SAME[form], **request)
        assert_array_equal(readings.times, DAYS)
        assert_array_equal(readings.y, LEVELS)


def test_spreadsheet_with_a_cover_sheet_and_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Read me": ["Levels"]}).to_excel(book, sheet_name="Cover", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    readings = read_readings(tmp_path / "log.xlsx")
    assert_array_equal(readings.times, DAYS)
    assert_array_equal(readings.y, LEVELS)
    with pytest.raises(ValueError, match="'Cover', 'Data'"):
        read_readings(tmp_path / "log.xlsx", Request(sheet="Sheet1"))


def test_gpx_gives_position_and_time(read):
    points = "".join(
        f'<trkpt lat="45.{k}" lon="14.{k}"><ele>50{k}</ele><time>2010-08-05T14:2{k}:00Z</time></trkpt>'
        for k in range(3)
    )
    gpx = f'<?xml version="1.0"?><gpx version="1.1"><trk><trkseg>{points}</trkseg></trk></gpx>'
    readings = read(gpx, position=True)
    assert readings.values.tolist() == [[45.0, 14.0], [45.1, 14.1], [45.2, 14.2]]
    assert readings.times[1] == np.datetime64("2010-08-05T14:21") and readings.style.utc


def test_nested_json_keys_and_absent_ones(read):
    readings = read('{"t":1,"a":{"b/c":2.5}}\n{"t":2}\n{"t":3,"a":{"b/c":"NA"}}\n', value=["a.b/c"])
    assert_array_equal(readings.y, [2.5, np.nan, np.nan])


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", "***", "---", "#N/A", "#DIV/0!", "?", "-9999"])
@pytest.mark.parametrize("row", [0, 2, 4])
def test_missing_words_keep_their_rows(read, word, row):
    readings = read(CLEAN.replace(f",{LEVELS[row]}", f",{word}"))
    assert_array_equal(readings.y, np.where(np.arange(5) == row, np.nan, LEVELS))


@pytest.mark.parametrize("columns", [["y"], ["a", "b"]])
def test_without_times_an_empty_row_keeps_its_place(read, columns):
    y = [np.nan, 2.5, np.nan, np.nan, 1.5, 3.5]
    text = pd.DataFrame(dict.fromkeys(columns, y)).to_csv(index=False)
    assert_array_equal(read(text, every_column=True).values[:, 0], y)
    assert_array_equal(read(text.replace('2.5\n""', "2.5\n"), every_column=True).values[:, 0], y)


def test_one_column(read):
    for text in ("y\n1,5\n2,25\n3\n", "Air temperature\n1.5\n2.25\n3\n", "1.5\n2.25\n3", '"y"\n"1,5"\n"2,25"\n3'):
        assert read(text).y.tolist() == [1.5, 2.25, 3]


def test_no_header_and_the_header_of_an_unnamed_frame(read):
    values = np.random.default_rng(0).normal(size=(9, 3))
    assert_array_equal(read(pd.DataFrame(values).to_csv(index=False), every_column=True).values, values)
    assert_array_equal(read(pd.DataFrame(values).to_csv(), every_column=True).values, values)
    assert_array_equal(read(pd.DataFrame(values).to_csv(index=False, header=False), value=["2"]).y, values[:, 1])


REFUSED = {
    "word": (CLEAN.replace("3.0", "ERR"), "line 4, column 'level': 'ERR' is not a number.*--missing"),
    "word after blanks": ("# x\n\n" + CLEAN.replace(ROWS[2], "\n# y\n2024-01-14,ERR"), "line 8,"),
    "word in the first row": (CLEAN.replace("1.5", "about 1.5"), "line 2"),
    "word atop one column": ("y\nabout 1.5\n2.5\n1.5\n3.5\n2\n", "line 2"),
    "word in the last row": ("v,time\n1.5,1\n2.5,2\n1.5,3\n0.5,4\nERR,5\n", "line 6"),
    "infinity": (CLEAN.replace("3.0", "inf"), "line 4"),
    "mixed units": (CLEAN.replace("3.0", "3k"), "line 4.*unit"),
    "long row": (CLEAN.replace("3.0", "3,0"), "line 4 has more"),
    "very long row": (CLEAN.replace("3.0", "3,0,1,2,3,4,5"), "line 4 has more"),
    "short row of spaces": ("t a b\n1 2 3\n2 3\n3 4 5\n4 5 6\n5 6 7\n", "line 3 has 2 fields"),
    "open quote": (CLEAN.replace("-2.25", '"-2.25'), "line 3 opens a quote"),
    "no time": (CLEAN.replace("2024-01-14", ""), "line 4.*no time"),
    "thousands or decimals": ("t;v\n1;1.120\n2;963\n3;1.210\n4;1.160\n", "--decimal"),
    "commas that could be either": ("t;v\n1;1,120\n2;1,963\n3;1,210\n", "--decimal"),
    "two values": ("t,a,b\n1,2,3\n2,4,1\n", "'a', 'b'; choose with --value"),
    "two times": ("start,end,v\n2024-01-01,2024-01-02,1\n2024-01-03,2024-01-04,2\n", "'start', 'end'.*--time"),
    "empty": ("", "empty"),
    "header only": ("date,level\n", "no rows"),
    "all missing": ("t,v\n1,-999\n2,-999\n", "no readings"),
    "too wide": (("1," * MAX_COLUMNS + "1\n") * 3, f"the most is {MAX_COLUMNS}"),
    "binary": (bytes(range(256)), "not text|not a table"),
    "cut parquet": (FRAME.to_parquet()[:-20], "(?i)magic|parquet"),
    "cut spreadsheet": (b"PK\x03\x04" + bytes(50), "spreadsheet"),
    "cut json": ('{"t":1,"v":2}\n{"t":2,"v"', "(?i)malformed json"),
    "web page": ("<!doctype html><html><p>Not found", "markup"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refusal_names_the_cause(read, form):
    with pytest.raises(ValueError, match=REFUSED[form][1]) as refusal:
        read(REFUSED[form][0])
    assert ".unnoise-" not in str(refusal.value)


def test_the_flags_settle_what_is_ambiguous(read):
    assert read(REFUSED["thousands or decimals"][0], decimal=",").y.tolist() == [1120, 963, 1210, 1160]
    assert np.isnan(read(REFUSED["word"][0], missing=["err"]).y[2])
    assert np.isnan(read(CLEAN, missing=["3"]).y[2])
    assert read(CLEAN.replace("3.0", "-9999"), missing=["none"]).y[2] == -9999
    assert read("t,温度\n1,2\n2,3\n".encode("shift_jis"), encoding="shift_jis").name == "温度"


@pytest.mark.parametrize(("above", "rows"), [(100, 50), (700, 2000)])
def test_a_long_preamble(read, above, rows):
    text = (
        "".join(f"setting {k}: on\n" for k in range(above)) + "t,v\n" + "".join(f"{k},{k % 7}\n" for k in range(rows))
    )
    assert_array_equal(read(text, value=["v"]).y, np.arange(rows) % 7)


def test_a_decimal_comma_first_met_far_down(read):
    text = "t;v\n" + "".join(f"{k};0\n" for k in range(900)) + "900;1,125\n901;0,5\n"
    assert read(text).y[-2:].tolist() == [1.125, 0.5]


def test_a_last_line_cut_short_gives_no_reading(read):
    readings = read("t,a,b\n1,120.5,3\n2,121.5,4\n3,122.5,5\n4,12", value=["a"])
    assert_array_equal(readings.y, [120.5, 121.5, 122.5, np.nan])
    assert "Line 5" in " ".join(readings.notes)


def test_groups_conditions_and_error_bars(read):
    text = "t,site,v,e\n2,b,1,.1\n1,a,2,NA\n1,b,3,.3\n2,it's,4,.2\n"
    readings = read(text, by="site", error=["e"])
    assert [(name, part.y.tolist()) for name, part in readings.split()] == [("b", [3, 1]), ("a", [2]), ("it's", [4])]
    assert readings.error_sd.tolist() == [0.2, 0.3, 0.1, 0.2] and "Line 3 had no error bar" in " ".join(readings.notes)
    assert read(text, where=["site=it's"], value=["v"]).y.tolist() == [4]
    with pytest.raises(ValueError, match=r"line 4.*negative"):
        read(text.replace(".3", "-.3"), value=["v"], error=["e"])


def test_years_across_as_groups_and_months_across_as_one_series(read):
    wide = "country,code,2001,2002,2003\nAland,AL,1,2,\nBorduria,BO,4,5,6\n"
    assert read(wide, value=["BO"]).y.tolist() == [4, 5, 6]
    assert [part.times.tolist() for _, part in read(wide, by="country").split()] == [[2001, 2002, 2003]] * 2
    rows = "".join(f"{2000 + k}," + ",".join(map(str, range(12 * k, 12 * k + 12))) + "\n" for k in range(2))
    readings = read("Year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec\n" + rows)
    assert readings.y.tolist() == list(range(24)) and readings.times[13] == np.datetime64("2001-02-01")


@pytest.mark.parametrize("code", [-999, -9999, -99.99, -999.25, 9999, 99999, 999.9, -32768, 65535, 9.96921e36, -99])
@pytest.mark.parametrize("count", [1, 40, 150])
def test_sentinels_are_found(code, count):
    rng = np.random.default_rng(1)
    values = np.round(15 + rng.normal(size=200).cumsum(), 1)
    values[rng.choice(200, count, replace=False)] = code
    assert find_sentinels(values) == [code]


def test_a_sentinel_within_the_range_of_the_signal_is_found():
    values = np.round(3000 * np.sin(np.arange(2000) / 200))
    values[values == -999] = -998
    values[300] = -999
    assert find_sentinels(values) == [-999]


@pytest.mark.parametrize("seed", range(5))
def test_readings_that_happen_to_be_nines_are_kept(seed):
    rng = np.random.default_rng(seed)
    for values in (
        np.arange(-1200.0, 11000),
        np.round(rng.normal(0, 700, 20000)),
        np.round(995 + rng.normal(size=3000).cumsum() / 5, 1),
        np.minimum(np.round(rng.normal(95, 4, 500)), 99),
        np.minimum(np.round(rng.normal(98, 2, 500), 1), 99.9),
        rng.choice([-1.0, 1.0], 100),
        rng.choice([-1.0, 0.0], 100),
        np.append(np.full(50, 9.99), np.full(50, 12.5)),
        np.round(rng.normal(3, 1.5, 300)),
    ):
        assert find_sentinels(values) == []


def test_published_files_in_their_own_layouts():
    folder = shared("data/messy")
    for name, wanted in json.loads((folder / "expected.json").read_text()).items():
        value = "39" if wanted["series"].startswith("field") else wanted["series"].removeprefix("row ")
        readings = read_readings(folder / name, Request(value=[value]))
        times = readings.times if readings.times.dtype.kind == "M" else readings.times.astype(str).astype("M8[Y]")
        seen = np.flatnonzero(~np.isnan(readings.y))
        assert (len(times), len(times) - len(seen)) == (wanted["n_rows"], wanted["n_missing"]), name
        for row, (time, reading) in ((seen[0], wanted["earliest"]), (seen[-1], wanted["latest"])):
            assert (times[row], readings.y[row]) == (np.datetime64(time), reading), name
        assert_allclose(np.nanmean(readings.y), wanted["mean"], atol=1e-6)


@pytest.mark.parametrize("index", ["__index_level_0__", "__null_dask_index__"])
def test_a_stored_index_is_no_value(read, index):
    assert read(FRAME.assign(**{index: [3, 5, 9, 11, 12]}).to_parquet(), every_column=True).names == ("level",)


def test_parquet_names_that_differ_only_in_case(read):
    assert read(pd.DataFrame({"t": range(5), "T": LEVELS}).to_parquet(), value=["T"]).y.tolist() == LEVELS


def test_stray_quotes_beside_a_quoted_separator(read):
    remarks = ["x", '"a"b"c"', '","', '""', "y"]
    text = "date,level,remark\n" + "".join(f"{row},{remark}\n" for row, remark in zip(ROWS, remarks, strict=True))
    assert read(text).y.tolist() == LEVELS


@pytest.mark.parametrize("cell", ["inf", "about 0.5"])
def test_a_spoilt_first_row_is_not_taken_for_a_header(read, cell):
    with pytest.raises(ValueError, match="line 2, column 't'"):
        read(f"t,v\n{cell},1.5\n" + "".join(f"{t},2.5\n" for t in range(1, 9)))


def test_a_column_may_start_late(read):
    rows = [f"{k},{k % 7},{k % 5 if k > 150 else ''}" for k in range(300)]
    assert_array_equal(read("\n".join(["year,a,b", *rows]), value=["a"]).y, np.arange(300) % 7)
