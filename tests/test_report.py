"""Plots and the HTML report."""

import base64
import io

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup
from commands import unnoise
from matplotlib.image import imread

import unnoise as un
from unnoise.amounts import duration
from unnoise.report.canvas import MAX_DRAWN, draw_readings, panels

NAME = r"<script>alert(1)</script> $\bad{$ {{7*7}} [mV]"


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    y = np.random.default_rng(0).normal(size=80)
    frame = pd.DataFrame({"t": np.arange(80) // 2, NAME: y, "site": ["<img src=x>", "$^$"] * 40})
    frame.to_csv(tmp_path / "<b>.csv", index=False)
    done = unnoise("smooth", tmp_path / "<b>.csv", "--by", "site", "--report", tmp_path / "out.html")
    assert done.code == 0, done.err
    page = BeautifulSoup((tmp_path / "out.html").read_text(encoding="utf-8"), "html.parser")
    assert not page.select("script, link, a, b")
    assert all(text in page.get_text() for text in (NAME, "<img src=x>", "mV (one standard deviation)", "model fits"))
    for picture in page.find_all("img"):
        assert imread(io.BytesIO(base64.b64decode(picture["src"].removeprefix("data:image/png;base64,")))).std() > 0.02


def test_results_plot_their_own_numbers():
    y, t = np.random.default_rng(1).normal(size=30), np.random.default_rng(2).permutation(30)
    fit = un.fit(un.local_level(), y, times=t)
    for result, order in ((un.smooth(fit, y, times=t), np.argsort(t)), (un.forecast(fit, y, 5, times=t), slice(None))):
        drawn = result.plot().axes[0].lines[1]
        np.testing.assert_array_equal(drawn.get_xydata(), np.column_stack([result.times, result.signal])[order])
    assert fit.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_long_series_is_thinned_without_losing_its_spikes():
    y, (axes,) = np.random.default_rng(3).normal(size=500_001), panels()[1]
    y[[123_457, -1]] = 50, -60
    draw_readings(axes, np.arange(len(y)), y)
    drawn = axes.lines[0].get_ydata()
    assert len(drawn) < 8 * MAX_DRAWN and (drawn.max(), drawn.min()) == (50, -60)


def test_durations_take_the_unit_that_suits_them():
    spelt = [duration(seconds, "s") for seconds in (0.05, 600, 86400, 2629746, 31557600)]
    assert spelt == ["0.05 s", "10 minutes", "1 day", "1 month", "1 year"]
