"""unnoise separate"""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from commands import unnoise
from numpy.testing import assert_allclose
from reference.mixtures import simulate

import unnoise as un


@pytest.fixture(scope="module")
def case():
    return simulate(2, 3, 25, samples=4000)


@pytest.fixture
def table(case, tmp_path):
    columns = {"time": np.arange(4000) / 100, "stuck": 1.0} | dict(zip(["a", "$b$", "c"], case.X.T, strict=True))
    pd.DataFrame(columns).to_csv(tmp_path / "mixed.csv", index=False)
    return tmp_path / "mixed.csv"


@pytest.fixture
def recording(case, tmp_path):
    soundfile.write(tmp_path / "mixed.wav", 0.9 * case.X / np.abs(case.X).max(), 8000, "PCM_16")
    return tmp_path / "mixed.wav"


def test_a_table_gives_the_librarys_sources_and_a_plot(case, table, tmp_path):
    done = unnoise("separate", table, "--plot", tmp_path / "plot.png")
    assert list(done.table) == ["time", "source0", "source1"]
    assert_allclose(done.table.iloc[:, 1:], un.separate(case.X).sources, atol=1e-3)
    assert "Found 2 sources" in done.err
    assert "Set aside stuck: flat" in done.err
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_remove_gives_the_channels_back(case, table):
    done = unnoise("separate", table, "--remove", "1", "--value", "a", "--value", "$b$", "--value", "c")
    assert_allclose(done.table[["a", "$b$", "c"]], un.separate(case.X).rebuild(without=1), atol=1e-3)


def test_json_holds_the_mixture(table):
    facts = json.loads(unnoise("separate", table, "--json", "--method", "ica", "--sources", 3).out)
    assert_allclose(np.array(facts["demixing"]) @ facts["mixing"], np.eye(3), atol=1e-9)


def test_audio_in_and_out(case, recording, tmp_path):
    assert unnoise("separate", recording, "-o", tmp_path / "out.wav").code == 0
    samples, rate = soundfile.read(tmp_path / "out.wav")
    assert rate == 8000
    assert_allclose(np.abs(samples).max(0), [0.9, 0.9], atol=1e-3)
    assert case.relative_error(samples) < 1.2
    assert unnoise("separate", recording, "--remove", "source0", "-o", tmp_path / "rest.wav").code == 0
    expected = un.separate(soundfile.read(recording)[0]).rebuild(without=0)
    assert_allclose(soundfile.read(tmp_path / "rest.wav")[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--value", "a"], "at least two"),
        (["--sources", "9"], "from 1 to 3"),
        (["--remove", "5"], "from 0 to 1"),
        (["-o", "never.wav"], "no sample rate"),
        (["--error", "a"], "leave out --error"),
    ],
)
def test_bad_requests_exit_with_a_reason(table, options, message):
    done = unnoise("separate", table, *options)
    assert done.code == 2
    assert message in done.err
