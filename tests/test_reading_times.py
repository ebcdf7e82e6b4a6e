"""Times in their ordinary spellings, against pandas' and the standard library's calendars."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from unnoise.io.dates import parse_time
from unnoise.io.readings import Request, read_readings

MOMENTS = pd.date_range("2023-12-28 00:07:09", periods=12, freq="1621min")


@pytest.fixture
def read(tmp_path):
    def read(times, header="when", separator=";", **request):
        path = tmp_path / "log.csv"
        path.write_text(f"{header}{separator}v\n" + "".join(f"{t}{separator}{k}.5\n" for k, t in enumerate(times)))
        return read_readings(path, Request(**request))

    return read


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("%Y-%m-%dT%H:%M:%S", "s"),
        ("%Y-%m-%d %H:%M:%S,%f", "s"),
        ("%Y/%m/%d %H:%M", "min"),
        ("%d/%m/%Y %H:%M:%S", "s"),
        ("%m/%d/%y %I:%M:%S %p", "s"),
        ("%Y-%m-%d %I:%M %p", "min"),
        ("%d.%m.%Y %H:%M", "min"),
        ("%d-%m-%y", "D"),
        ("%d-%b-%Y %H:%M:%S", "s"),
        ("%d%b%Y", "D"),
        ("%B %d, %Y", "D"),
        ("%a, %d %b %Y %H:%M:%S GMT", "s"),
        ("%a %b %d %H:%M:%S %Y", "s"),
        ("%Y%m%d", "D"),
        ("%Y%m%d%H", "h"),
        ("%Y%m%d%H%M", "min"),
        ("%Y%m%dT%H%M%SZ", "s"),
        ("%Y年%m月%d日", "D"),
        ("%G-W%V-%u", "D"),
    ],
)
def test_spellings(read, form, unit):
    assert_array_equal(read(MOMENTS.strftime(form)).times, MOMENTS.floor(unit))
    assert parse_time(MOMENTS[0].strftime(form)) == MOMENTS[0].floor(unit)


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b %Y", "%b-%y", "%YM%m", "%Y%m"])
def test_months(read, form):
    months = pd.date_range("2019-09-01", periods=20, freq="MS")
    assert_array_equal(read(months.strftime(form), "month").times, months)


def test_quarters(read):
    assert_array_equal(read(["1991 Jul", "1991 AUG", "1991 Sep"]).times, np.arange("1991-07", "1991-10", dtype="M8[M]"))
    assert_array_equal(read(["1970 Q1", "1970 Q2"]).times, np.array(["1970-01", "1970-04"], "M8"))
    assert_array_equal(read(["1991 W06", "1991 W07"]).times, np.array(["1991-02-04", "1991-02-11"], "M8"))
    assert_array_equal(read(["2020Q4", "2021-Q1", "Q2 2021"]).times, np.array(["2020-10", "2021-01", "2021-04"], "M8"))


@pytest.mark.parametrize(
    ("header", "form", "time"),
    [
        ("Date;Time", "%d.%m.%Y;%H:%M:%S", []),
        ("Date;Time", "%d.%m.%Y;%H:%M:%S", ["Time"]),
        ("Date;Time", "%d.%m.%Y;%H:%M:%S", ["Date"]),
        ("Year;Month;Day;Hour;Minute;Second", "%Y;%b;%d;%H;%M;%S", []),
        ("YY;MM;DD;hh;mm;ss", "%y;%m;%d;%H;%M;%S", []),
        ("year;doy;hour;sec;min", "%Y;%j;%H;%S;%M", []),
        ("a;b;c;d;e;f", "%Y;%m;%d;%H;%M;%S", ["a,b,c", "d", "e", "f"]),
    ],
)
def test_dates_in_several_columns(read, header, form, time):
    assert_array_equal(read(MOMENTS.strftime(form), header, time=time).times, MOMENTS)


def test_a_space_between_date_and_time_in_a_table_of_spaces(read):
    assert_array_equal(read(MOMENTS, "time", " ").times, MOMENTS)


def test_day_and_month_are_never_guessed(read):
    dates = ["01/02/2024", "02/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match=r"line 2.*2024-02-01 or 2024-01-02.*--day-first"):
        read(dates)
    assert read(dates, day_first=True).times[0] == read(dates, "date (DD/MM/YYYY)").times[0] == np.datetime64("2024-02")
    assert read(dates, day_first=False).times[0] == np.datetime64("2024-01-02")
    assert read(["01/02/2024"] * 900 + ["13/02/2024"]).times[0] == np.datetime64("2024-02-01")
    with pytest.raises(ValueError, match="order of day and month"):
        read(["13/01/2024", "14/01/2024", "01/15/2024"])


@pytest.mark.parametrize("bad", ["2024-02-30", "2024-01-03 25:00", "2024-01-03 10:61", "soon", "2024-01-03 10:00 IST"])
def test_a_bad_date_is_named(read, bad):
    with pytest.raises(ValueError, match="line 4"):
        read(["2024-01-01", "2024-01-02", bad, "2024-01-04", "2024-01-05"])


@pytest.mark.parametrize("step", ["10min", "1h"])
@pytest.mark.parametrize("start", ["2023-10-28 22:00", "2023-03-25 22:00"])
def test_daylight_saving(read, start, step):
    utc = pd.date_range(start, periods=40, freq=step, tz="UTC")
    local = utc.tz_convert("Europe/Berlin")
    for readings in (
        read([moment.isoformat() for moment in local]),
        read(local.strftime("%Y-%m-%d %H:%M %Z")),
        read(local.tz_localize(None), timezone="Europe/Berlin"),
    ):
        assert_array_equal(readings.times, utc.tz_localize(None))
        assert readings.style.utc and np.all(np.diff(readings.y) == 1)
    backwards = read(local.tz_localize(None)[::-1], timezone="Europe/Berlin")
    assert_array_equal(backwards.times, utc.tz_localize(None))
    assert np.all(np.diff(backwards.y) == -1)


def test_a_repeated_hour_or_a_lone_missing_zone_asks_for_the_zone(read):
    local = pd.date_range("2023-11-05 04:00", periods=30, freq="10min", tz="UTC").tz_convert("America/New_York")
    for times in (local.tz_localize(None), ["2024-01-01T10:00Z", "2024-01-01T11:00", "2024-01-01T12:00Z"]):
        with pytest.raises(ValueError, match="--timezone"):
            read(times)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times_are_dates_and_are_written_back_as_they_came(read, unit):
    ticks = MOMENTS.as_unit(unit).astype(np.int64).to_numpy() + 1
    readings = read(ticks, "timestamp")
    assert_array_equal(readings.times, ticks.astype(f"M8[{unit}]"))
    assert_array_equal(readings.time_column()["timestamp"], ticks)


def test_times_of_day_run_on_past_midnight(read):
    readings = read(["23:59:58.5", "23:59:59.5", "00:00:00.5"])
    assert_array_equal(np.diff(readings.times), [1, 1])
    assert readings.time_column()["when"].tolist() == ["23:59:58.500", "23:59:59.500", "24:00:00.500"]
    assert read(["06:00", "23:00", "23:30"]).y.tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("scale", [1, 1000])
def test_times_of_day_run_together_as_numbers(read, scale):
    digits = scale * pd.date_range("2024-01-01 09:59:40", periods=90, freq="s").strftime("%H%M%S").astype(int)
    readings = read(digits, "time")
    assert_array_equal(readings.times, 35980 + np.arange(90))
    assert_array_equal(readings.time_column()["time"], digits)
    for plain in (20000 + np.arange(50), 20000 + 100 * np.arange(50)):
        assert_array_equal(read(plain, "time").times, plain)


def test_durations(read):
    assert read(pd.to_timedelta([0, 90, 90000], "s"), "elapsed", ",").times.tolist() == [0, 90, 90000]
    assert read(["00:59.5", "01:00.5"]).times.tolist() == [59.5, 60.5]


def test_spreadsheet_day_numbers(read):
    assert read([45292, 45292.5], "date").times[1] == np.datetime64("2024-01-01T12:00")
    unsure = read([45292, 45292.5], "time")
    assert unsure.times[1] == 45292.5 and any("call the column date" in note for note in unsure.notes)


def test_parquet_with_a_zone(tmp_path):
    pd.DataFrame({"v": np.arange(12.0)}, MOMENTS.tz_localize("Asia/Tokyo")).to_parquet(tmp_path / "log.parquet")
    readings = read_readings(tmp_path / "log.parquet")
    assert_array_equal(readings.times, MOMENTS - pd.Timedelta(hours=9))
    assert readings.style.utc
