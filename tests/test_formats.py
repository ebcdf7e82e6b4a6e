"""Model files and stream states: round trips, version 1, and damage of every kind."""

import copy
import json
import pickle
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commands import unnoise
from numpy.testing import assert_allclose, assert_array_equal

import unnoise as un
from unnoise.models import structural
from unnoise.models.autoregression import NeuralAutoregression
from unnoise.streams import files

SAMPLES = Path(__file__).parent / "samples"
Y = np.random.default_rng(0).normal(size=24).cumsum()
LEVEL = un.local_level(0.3, 1.0)
FUNCTIONS = {"transition": lambda x, params: params["a"] * np.tanh(x), "observation": lambda x: x}
MODELS = {
    "level": LEVEL,
    "sum": un.local_trend(0.1, 0.01, 1.0) + un.seasonal(4, 0.1) + un.autoregressive(2, [0.5, 0.2], 0.3),
    "more": structural.damped_trend(0.1, 0.1, 5.0, 1.0) + structural.cycle(7.0, 9.0, 1.0) + un.regression(Y[::-1]),
    "matrices": un.LinearGaussian([[1, 1], [0, 0.9]], [1, 0], np.eye(2) / 3, 1.0, [0, 1], np.diag([np.inf, 1])),
    "switching": un.Switching([LEVEL, un.local_level(2.0, 1.0)], [[0.9, 0.1], [0.3, 0.7]], mode_names=["calm", "wild"]),
    "shifts": un.level_shifts(change_prob=0.05, jump_sd=3.0, noise_sd=1.0),
    "nonlinear": un.Nonlinear(*FUNCTIONS.values(), 0.5, 1.0, [0.0], 1.0, params={"a": 0.9}),
    "network": NeuralAutoregression(1, 1, 0.5, 1.0, weights=[0.1, 0.9, 0.0, 1.0]),
}
FREE = [
    un.local_trend() + un.seasonal(12) + un.autoregressive(2) + structural.cycle(un.Free(5.0)),
    un.constant_velocity(2, noise_sd=[1.0, None]),
    un.LinearGaussian([[un.Free(0.5, "a"), 0], [0, un.Free(name="a")]], np.eye(2), un.Free()),
    un.Switching([un.local_level(), un.local_level()]),
    un.level_shifts(),
]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_loaded_model_gives_the_same_answers(model, tmp_path):
    un.save_model(model, tmp_path / "model.json")
    again = un.load_model(tmp_path / "model.json", **FUNCTIONS)
    assert repr(again) == repr(model) and un.loglik(again, Y) == un.loglik(model, Y)


def test_free_values_fits_and_dicts(tmp_path):
    days = np.datetime64("2026-01-01") + np.arange(24)
    fit = un.fit(un.local_level(0.1) + un.seasonal(np.timedelta64(2, "D"), 0.0), Y, times=days)
    un.save_model({"fit": fit} | dict(enumerate(FREE)), tmp_path / "models.json")
    again = un.load_model(tmp_path / "models.json")
    assert [again[str(k)].free for k in range(len(FREE))] == [model.free for model in FREE]
    assert un.loglik(again["fit"], Y, times=days) == un.loglik(fit, Y, times=days)


def test_the_floor_of_the_bands_is_kept(tmp_path):
    un.save_model(replace(LEVEL, least_noise_sd=1.5), tmp_path / "model.json")
    assert un.load_model(tmp_path / "model.json").least_noise_sd == 1.5


def test_a_file_holds_no_code(tmp_path):
    un.save_model(MODELS["nonlinear"], tmp_path / "model.json")
    with pytest.raises(ValueError, match="give transition="):
        un.load_model(tmp_path / "model.json")
    files.write(tmp_path / "other.json", "model", {"type": "Popen", "args": "true"})
    with pytest.raises(ValueError, match="not a kind of model"):
        un.load_model(tmp_path / "other.json")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(LEVEL))
    with pytest.raises(ValueError, match="not a file that unnoise saved"):
        un.load_model(tmp_path / "model.pickle")


def test_version_1_samples_still_load():
    model = un.load_model(SAMPLES / "model-version-1.json")
    assert model.params == MODELS["sum"].params
    assert_allclose(un.loglik(model, Y), un.loglik(MODELS["sum"], Y))
    live = un.OnlineFilter.load(SAMPLES / "stream-version-1.json")  # has seen 1, 2 and 4 at times 0, 1 and 3
    batch, last = un.filter(LEVEL, [1, 2, 3, 4], times=[0, 1, 2, 3]), live.update(3.0, time=2)
    assert_allclose([last.signal, last.signal_sd, last.loglik], [batch.signal[-1], batch.signal_sd[-1], batch.loglik])


def test_newer_truncated_altered_and_mistaken_files(tmp_path):
    path, text = tmp_path / "state.json", (SAMPLES / "stream-version-1.json").read_text()
    damaged = {text[:cut]: "truncated" for cut in range(1, len(text) - 2, 37)} | {
        "": "empty",
        text.replace('"version": 1', '"version": 2'): "newer format 2.*upgrade",
        text.replace("0.3", "0.4"): "checksum",
        (SAMPLES / "model-version-1.json").read_text(): "holds a model",
        '{"a":' * 100_000: "truncated or damaged",
    }
    for content, message in damaged.items():
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            un.OnlineFilter.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    un.save_model(LEVEL, path := tmp_path / "model.json")
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        un.save_model(MODELS["sum"], path)
    assert_array_equal([path.read_bytes(), len(list(tmp_path.iterdir()))], [before, 1])


ODD = [None, True, -1, 0, 0.5, 3, 10**9, 10**400, 1e308, "", "x", [], [[]], [1, "a"], {}, {"number": "nan"}]
ODD += [{"number": "inf"}, {"type": "Free"}, {"array": []}, {"array": [[1, 2], [3]]}, {"function": "f"}, {"dict": {}}]


def places(value):
    """Every (container, key) in a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(content, rng):
    """A copy with one value removed, replaced, or swapped for another, or one number of a packed array changed."""
    content = copy.deepcopy(content)
    every = list(places(content))
    (owner, key), (other, other_key) = (every[i] for i in rng.integers(len(every), size=2))
    if key == "base64" and (array := files.unpack_array(owner)).size:
        array.flat[rng.integers(array.size)] = rng.choice([-1, 0, 1e9] + [np.nan, np.inf] * (array.dtype.kind == "f"))
        owner.update(files.pack_array(array))
    elif (choice := rng.random()) < 0.15:
        del owner[key]
    else:
        owner[key] = copy.deepcopy(other[other_key] if choice < 0.3 else ODD[rng.integers(len(ODD))])
    return content


def fuzz(path, use, rounds, seed=0):
    """Each damaged file, with a checksum that fits, works or is refused with a ValueError, within caps."""
    whole, rng, refused = json.loads(path.read_text()), np.random.default_rng(seed), 0
    use(path)
    tracemalloc.start()
    try:
        for _ in range(rounds):
            content = mutated(whole["content"], rng)
            path.write_text(json.dumps(whole | {"content": content, "checksum": files._checksum(content)}))
            start = time.process_time()
            try:
                with warnings.catch_warnings(action="ignore"):
                    use(path)
            except ValueError:
                refused += 1
            assert time.process_time() - start < 60, content  # a changed size may compile a kernel
            assert tracemalloc.get_traced_memory()[1] < 500e6, content
    finally:
        tracemalloc.stop()
    assert refused > rounds / 4


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_fuzzed_model_files(model, tmp_path):
    def use(path):
        found = un.load_model(path, **FUNCTIONS)
        assert repr(found)
        if not isinstance(found, dict) and found.family == "linear":
            with un.inference.engine.any_size():
                un.loglik(found, Y)

    un.save_model(model, tmp_path / "model.json")
    fuzz(tmp_path / "model.json", use, 100)


STREAMS = [("level", None), ("matrices", None), ("level", un.Robust()), ("shifts", un.Mixture(8))]


@pytest.mark.parametrize(("name", "method"), [*STREAMS, ("nonlinear", un.Unscented()), ("nonlinear", un.Dual())])
def test_fuzzed_stream_states(name, method, tmp_path):
    def use(path):
        live = un.OnlineFilter.load(path, **FUNCTIONS)
        live.update(1.0, time=6)
        live.update(2.0, time=5)
        if not isinstance(method, un.Robust):
            live.smoothed()

    live = un.OnlineFilter(MODELS[name], method, lag=1)
    for t in range(5):
        live.update(Y[t], time=t)
    live.save(tmp_path / "state.json")
    fuzz(tmp_path / "state.json", use, 25 if name == "nonlinear" else 100)


def test_fuzzed_watch_states(tmp_path):
    (tmp_path / "in.csv").write_text("t,v\n" + "".join(f"{t},{v}\n" for t, v in enumerate(Y[:14])))
    arguments = ["watch", tmp_path / "in.csv", "--no-follow", "--lag", 0, "--state", tmp_path / "state.json"]

    def use(path):
        if (done := unnoise(*arguments)).code:
            raise ValueError(done.err)

    use(None)
    with (tmp_path / "in.csv").open("a") as more:
        more.write("14,1.0\n")
    fuzz(tmp_path / "state.json", use, 150)
