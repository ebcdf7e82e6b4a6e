"""Damaged tables end in readings or in a ValueError, soon; and whatever pandas saves is read back exactly."""

import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from unnoise.io.readings import Request, read_readings

SEEDS = [
    b"# log\ndate,level,site\n" + b"".join(b"2024-01-%02d 10:00,%d.5,a\n" % (k, k) for k in range(1, 9)),
    b"Datum;Zeit;T\n;;C\n" + b"".join(b"%02d.04.20;08:00;-%d,1\n" % (k, k) for k in range(10, 16)),
    b"year month day v\n" + b"".join(b"2020 %d 3 -999\n2020 %d 4 1.5\n" % (k, k) for k in range(1, 5)),
    b'"name","2001","2002","2003"\n"a","1","2","3"\n',
    b"".join(b'{"time": %d, "v": {"x": 1.5}}\n' % (1700000000 + k) for k in range(4)),
    b"time\tv\n" + b"".join(b"23:59:5%d\t%d\n" % (k, k) for k in range(6)),
    b'<gpx><wpt lat="1" lon="2"><time>2020-01-01T00:00:00Z</time></wpt><wpt lat="2" lon="3"/></gpx>',
]
PIECES = [*(bytes([byte]) for byte in b"\n\r,;\t \"'#-:./{}[]%\0\x01\xff09eTZ"), b"1e999", b"9" * 30, b"NA", b"\n\n"]
PIECES += ["²".encode(), "٣".encode(), b"+25:00", b"PM", b"0000"]
REQUESTS = [Request(), Request(every_column=True), Request(time=["1"], value=["2"]), Request(by="3", timezone="UTC")]


def damaged(rng):
    data = bytearray(SEEDS[rng.integers(len(SEEDS))])
    for _ in range(rng.integers(1, 6)):
        start = rng.integers(len(data) + 1)
        data[start : start + rng.choice([0, 0, 1, 3, 40])] = PIECES[rng.integers(len(PIECES))]
    return bytes(data)


def check(path, data, request):
    path.write_bytes(data)
    try:
        readings = read_readings(path, request)
    except ValueError as error:
        assert "\n" not in str(error), data
        return
    assert not np.isinf(readings.values).any(), data
    assert readings.times is None or np.all(readings.times[1:] >= readings.times[:-1]), data
    assert len(next(iter(readings.time_column().values()))) == len(readings.values) > 0, data


@pytest.mark.parametrize("seed", range(4))
def test_damaged_tables(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        check(tmp_path / "table", damaged(rng), REQUESTS[seed])


@pytest.mark.parametrize("piece", [b"1", b" ", b'"', b",", b"\n", b"#\n", b"1 ", b"1:", b"a,", b'{"a":', b"(", b"\n "])
def test_long_runs_take_little_time(tmp_path, piece):
    start = time.process_time()
    for data in (
        piece * 100_000,
        b"t,v\n1,2\n2," + piece * 100_000 + b"x\n3,4\n4,5\n",
        b"a" + piece * 100_000 + b"a,b\n1,2",
    ):
        check(tmp_path / "table", data, Request())
    assert time.process_time() - start < 5


@settings(
    max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(st.floats(-90, 90).map(lambda v: v + 0.0625) | st.just(np.nan), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.text("ab ,;\"'é#\n1", max_size=6),
)
def test_what_pandas_saves(tmp_path, values, marks, encoding, remark):
    values = [*values, 0.5]
    frame = pd.DataFrame({"time": np.arange(len(values)), "höhe": values, "remark": remark})
    frame.to_csv(tmp_path / "table", sep=marks[0], decimal=marks[1], encoding=encoding, index=False)
    assert_array_equal(read_readings(tmp_path / "table", Request(value=["höhe"])).y, values)
