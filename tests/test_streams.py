"""A stream gives what the batch path gives on the same readings."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unnoise as un
from unnoise.models.autoregression import NeuralAutoregression

ROWS = 60
RNG = np.random.default_rng(0)
UNEVEN = np.cumsum(RNG.uniform(0.2, 2, ROWS))
WHOLE = np.cumsum([0, 1, *RNG.integers(1, 4, ROWS - 2)])
LEVEL = un.local_level(0.3, 1.0)
STACKED = un.LinearGaussian(
    0.9 * np.linalg.qr(RNG.normal(size=(ROWS, 4, 4)))[0],
    RNG.normal(size=(ROWS, 2, 4)),
    0.1 * np.eye(4) + 0.05,
    [[1.0, 0.4], [0.4, 0.5]],
    RNG.normal(size=4),
    np.diag([1.0, np.inf, 2.0, 3.0]),
    RNG.normal(size=(ROWS, 4)),
    RNG.normal(size=(ROWS, 2)),
)
PLAIN = un.LinearGaussian([[1, 1], [0, 0.9]], [1, 0], 0.1 * np.eye(2), 1.0, [0, 1], np.eye(2))
DRIVEN = un.LinearGaussian(0.8, 1.0, 0.1, 1.0, 0.0, 1.0, control=[[0.5]], feedthrough=[[2.0]])
SEASONS = un.local_trend(0.2, 0.05, 1.0) + un.seasonal(8, 0.1) + un.autoregressive(2, [0.5, 0.2], 0.4)
SHIFTS = un.level_shifts(change_prob=0.05, jump_sd=3.0, noise_sd=1.0, initial_mean=0.0, initial_sd=5.0)
MODES = un.Switching([un.local_level(0.05, 1.0), un.local_level(2.0, 1.0)], [[0.95, 0.05], [0.3, 0.7]])


def swing(x, dt=0.1):
    return np.array([x[0] + dt * x[1], x[1] - dt * np.sin(x[0])])


def angle(x):
    return x[:1]


def damped(x, params):
    return params["a"] * np.tanh(x)


PENDULUM = un.Nonlinear(swing, angle, 0.05 * np.eye(2), 4.0, [0.5, 0.0], np.eye(2))
LEARNER = un.Nonlinear(damped, angle, 0.5, 1.0, [0.0], 1.0, params={"a": un.Free(0.5)})

CASES = {
    "level": (LEVEL, None, {}),
    "level at uneven times": (LEVEL, None, {"times": UNEVEN}),
    "level with error bars": (LEVEL, None, {"error_sd": UNEVEN / 30}),
    "dates": (un.local_level(0.01, 1.0), None, {"times": np.datetime64("2026-03-01") + WHOLE * np.timedelta64(1, "h")}),
    "months": (
        un.local_level(1e-3, 1.0),
        None,
        {"times": (np.datetime64("2020-01") + WHOLE.astype("m8[M]")) - np.timedelta64(1, "D")},
    ),
    "track": (un.constant_velocity(2, 0.2, 0.7), None, {"times": UNEVEN}),
    "matrices": (PLAIN, None, {}),
    "stacks": (STACKED, None, {}),
    "inputs": (DRIVEN, None, {"inputs": RNG.normal(size=ROWS)}),
    "seasons": (SEASONS, None, {}),
    "seasons with rows left out": (SEASONS, None, {"times": np.delete(np.arange(ROWS + 3), [20, 21, 40])}),
    "regression": (LEVEL + un.regression(RNG.normal(size=ROWS), 0.1), None, {}),
    "robust": (LEVEL, un.Robust(), {"times": UNEVEN}),
    "level shifts": (SHIFTS, None, {}),
    "modes": (MODES, un.Mixture(particles=20), {"times": UNEVEN}),
    "extended": (PENDULUM, None, {}),
    "unscented": (PENDULUM, un.Unscented(), {"times": UNEVEN / 10}),
    "dual": (LEARNER, un.Dual(), {}),
    "joint": (LEARNER, un.Joint(), {}),
}
every_case = pytest.mark.parametrize(("model", "method", "known"), CASES.values(), ids=CASES)


def readings(model):
    rng, m = np.random.default_rng(1), model.n_sensors
    y = 0.3 * rng.normal(size=(ROWS, m)).cumsum(axis=0) + rng.normal(size=(ROWS, m))
    y[15] += 12
    y[35:] += 9 * (model.family != "nonlinear")
    y[rng.random(y.shape) < 0.1] = np.nan
    return y[:, 0] if m == 1 else y


def feed(live, y, known, rows):
    return [
        live.update(y[t], **{name.removesuffix("s" * (name == "times")): v[t] for name, v in known.items()})
        for t in rows
    ]


def assert_rows(updates, batch, rows=slice(None)):
    known = np.isfinite(batch.sd[rows]).all(axis=1)
    assert_array_equal(np.isfinite([update.sd for update in updates]).all(axis=1), known)
    for name in ("mean", "cov", "signal", "signal_sd", "mode_probability", "outlier", "jump"):
        if hasattr(batch, name):
            ours = np.array([getattr(update, name) for update in updates], float)
            assert_allclose(ours[known], getattr(batch, name)[rows][known], rtol=1e-8, atol=1e-9, err_msg=name)


@every_case
def test_equals_the_batch_filter(model, method, known):
    y = readings(model)
    live, batch = un.OnlineFilter(model, method), un.filter(model, y, method=method, **known)
    updates = feed(live, y, known, range(ROWS))
    assert_rows(updates, batch)
    assert live.count == ROWS and updates[-1].state_names == batch.state_names
    if not isinstance(method, un.Robust):
        assert_allclose(updates[-1].loglik, batch.loglik, rtol=1e-10)
    if hasattr(batch, "params"):
        assert updates[-1].params == pytest.approx(batch.params)


@every_case
@pytest.mark.parametrize(("lag", "stop"), [(0, 0), (0, 25), (3, 2), (3, 25)])
def test_a_saved_filter_goes_on_exactly(model, method, known, lag, stop, tmp_path):
    y, live = readings(model), un.OnlineFilter(model, method, lag=lag)
    feed(live, y, known, range(stop))
    live.save(tmp_path / "state.json")
    again = un.OnlineFilter.load(tmp_path / "state.json", model if model.family == "nonlinear" else None)
    ours, theirs = (feed(one, y, known, range(stop, 40))[-1] for one in (live, again))
    assert_array_equal(ours.mean, theirs.mean)
    assert_array_equal(ours.cov, theirs.cov)
    assert again.count == 40 and again.time == live.time


@pytest.mark.parametrize("name", [name for name, (_, _, known) in CASES.items() if "times" in known])
def test_late_readings_are_folded_in(name):
    model, method, known = CASES[name]
    y, order = readings(model), np.arange(ROWS)
    order[[10, 11, 12, 13, 30, 31, 57, 58, 59]] = [11, 12, 13, 10, 31, 30, 58, 59, 57]
    last = feed(un.OnlineFilter(model, method, lag=3), y, known, order)[-1]
    assert_rows([last], un.filter(model, y, method=method, **known), slice(-1, None))
    assert last.time == known["times"][-1]


@pytest.mark.parametrize("method", [None, un.Robust()])
def test_calibration_of_updates_and_of_fixed_lag_estimates(method):
    made, live = un.simulate(LEVEL, 4000, rng=100), un.OnlineFilter(LEVEL, method, lag=3)
    now, past = [], []
    for t, (value, truth) in enumerate(zip(made.y, made.signal, strict=True)):
        update = live.update(value)
        now.append(update.lower < truth < update.upper)
        if method is None and t % 4 == 3:
            found = live.smoothed()
            past.append(found.lower[0] < made.signal[t - 3] < found.upper[0])
    assert 0.935 < np.mean(now) < 0.965 and (method or 0.93 < np.mean(past) < 0.97)


def test_a_fit_gives_the_wider_bands_of_the_batch_filter(tmp_path):
    y = un.simulate(LEVEL, ROWS, rng=1).y
    fit = un.fit(un.local_level(), y)
    live, batch = un.OnlineFilter(fit, lag=2), un.filter(fit, y)
    updates = feed(live, y, {}, range(30))
    live.save(tmp_path / "state.json")
    live = un.OnlineFilter.load(tmp_path / "state.json")
    assert_rows(updates + feed(live, y, {}, range(30, ROWS)), batch)
    assert_allclose(live.smoothed().signal_sd, un.smooth(fit, y).signal_sd[-3:])
    assert batch.signal_sd.mean() > un.filter(fit.model, y).signal_sd.mean()


def test_calibration_of_a_stream_under_a_fit_to_few_readings():
    inside = []
    for seed in range(100, 160):
        made = un.simulate(LEVEL, 100, rng=seed)
        updates = feed(un.OnlineFilter(un.fit(un.local_level(), made.y[:50])), made.y, {}, range(100))
        inside += [update.lower < truth < update.upper for update, truth in zip(updates, made.signal, strict=True)][50:]
    assert 0.92 < np.mean(inside) < 0.98


def test_a_late_reading_has_its_own_outlier_flag_and_repeats_no_alarm():
    y, live = 12.0 * (np.arange(40) >= 30), un.OnlineFilter(LEVEL, un.Robust(), lag=6)
    feed(live, y, {"times": np.arange(40)}, range(20))
    assert live.update(15.0, time=17.5).outlier
    assert live.update(15.0, time=19.5).outlier and not live.update(0.0, time=18.5).outlier
    t = next(t for t in range(20, 40) if live.update(y[t], time=t).change)
    assert 30 <= t < 35 and not live.update(0.0, time=29.5).change


@pytest.mark.parametrize("method", [None, un.Robust()])
@pytest.mark.parametrize("lag", [0, 3])
def test_a_run_leaves_the_filter_as_single_updates_do(method, lag):
    y, bars, ours, theirs = readings(LEVEL), UNEVEN / 30, *(un.OnlineFilter(LEVEL, method, lag=lag) for _ in range(2))
    updates = feed(theirs, y, {"times": UNEVEN, "error_sd": bars}, range(50))
    feed(ours, y, {"times": UNEVEN, "error_sd": bars}, range(2))
    found = ours.take_run(y[2:], np.where(np.arange(ROWS) == 50, 0.0, UNEVEN)[2:], bars[2:])
    assert_array_equal(found[:, :2], [(update.signal, update.signal_sd) for update in updates[2:]])
    assert ours.content() == theirs.content()


@pytest.mark.parametrize("lag", [0, 2])
def test_a_reading_that_is_too_late_is_refused_and_changes_nothing(lag):
    y, live = readings(LEVEL), un.OnlineFilter(LEVEL, lag=lag)
    feed(live, y, {"times": UNEVEN}, range(20))
    with pytest.raises(ValueError, match=f"more than lag={lag} rows late"):
        live.update(5.0, time=UNEVEN[16])
    assert_rows(feed(live, y, {"times": UNEVEN}, range(20, ROWS)), un.filter(LEVEL, y, times=UNEVEN), slice(20, None))


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("robust", "dual", "joint")])
def test_fixed_lag_smoothing(name):
    model, method, known = CASES[name]
    if model.family == "switching":
        method = un.Mixture(particles=2**10)  # a particle for every history
    rows = 10 if model.family == "switching" else ROWS
    y, known = readings(model)[:rows], {key: values[:rows] for key, values in known.items()}
    live, batch = un.OnlineFilter(model, method, lag=5), un.smooth(model, y, method=method, **known)
    feed(live, y, known, range(rows))
    for field in ("mean", "cov", "signal", "signal_sd"):
        assert_allclose(getattr(live.smoothed(), field), getattr(batch, field)[-6:], rtol=1e-7, atol=1e-9)


def test_smoothing_reaches_back_into_a_diffuse_start():
    model, live = un.local_trend(0.2, 0.1, 1.0), un.OnlineFilter(un.local_trend(0.2, 0.1, 1.0), lag=9)
    y = np.array([1.0, np.nan, 2.5, 3.0])
    feed(live, y, {}, range(4))
    assert_allclose(live.smoothed().cov, un.smooth(model, y).cov, rtol=1e-9)


@pytest.mark.parametrize("method", [un.Dual(), un.Joint()])
def test_smoothing_while_learning_ends_at_the_filtered_estimate(method):
    live = un.OnlineFilter(LEARNER, method, lag=4)
    updates = feed(live, readings(LEARNER), {}, range(ROWS))
    assert_allclose(live.smoothed().mean[-1], updates[-1].mean, atol=0.05)
    assert live.smoothed().sd[0] < updates[-5].sd


def test_a_network_takes_its_first_guesses_from_a_sample():
    model, y = NeuralAutoregression(2, 2), readings(LEARNER)
    with pytest.raises(ValueError, match="sample="):
        un.OnlineFilter(model, un.Dual()).update(1.0)
    assert_rows(
        feed(un.OnlineFilter(model, un.Dual(), sample=y), y, {}, range(ROWS)), un.filter(model, y, method=un.Dual())
    )


def test_steps_without_a_reading_under_a_model_with_equal_steps():
    y, filled, live = readings(PLAIN), np.full(WHOLE[-1] + 1, np.nan), un.OnlineFilter(PLAIN, lag=3)
    filled[WHOLE] = y
    assert_rows(feed(live, y, {"times": 0.5 * WHOLE}, range(ROWS)), un.filter(PLAIN, filled), WHOLE)
    assert_allclose(live.smoothed().mean, un.smooth(PLAIN, filled).mean[WHOLE[-4:]])
    with pytest.raises(ValueError, match="same step"):
        live.update(1.0, time=0.5 * WHOLE[-1] + 0.3)


def test_seasons_off_the_grid_and_at_other_gaps():
    model, y = un.local_level(0.2, 1.0) + un.seasonal(8, 0.1, harmonics=4), readings(LEVEL)
    live = un.OnlineFilter(model, step=1.0, irregular=True)
    assert_rows(feed(live, y, {"times": UNEVEN}, range(ROWS)), un.filter(model, y, times=UNEVEN))
    with pytest.raises(ValueError, match="irregular=True"):
        feed(un.OnlineFilter(model, step=1.0), y, {"times": UNEVEN}, range(2))
    with pytest.raises(ValueError, match="step="):
        feed(un.OnlineFilter(SEASONS), y, {"times": 2 * WHOLE}, range(2))
    days = np.datetime64("2026-01-01") + np.arange(ROWS)
    live = un.OnlineFilter(SEASONS, step=np.timedelta64(1, "D"))
    assert_allclose(
        feed(live, y, {"times": days}, range(ROWS))[-1].signal, un.filter(SEASONS, y, times=days).signal[-1]
    )


def test_regressors_can_come_with_each_row():
    model, _, _ = CASES["regression"]
    y, X = readings(model), model.components[1].columns
    live = un.OnlineFilter(LEVEL + un.regression(X[:5], 0.1))
    assert_rows(feed(live, y, {"inputs": X}, range(ROWS)), un.filter(model, y))
    with pytest.raises(ValueError, match=r"covers 5 rows.*inputs="):
        feed(un.OnlineFilter(live.model), y, {}, range(6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.inf, "time": 9}, "finite"),
        ({"y": [1.0, 2.0], "time": 9}, "2 entries"),
        ({"y": "warm", "time": 9}, "real numbers"),
        ({"y": [[1.0]], "time": 9}, "one reading"),
        ({"y": 1.0}, "no time"),
        ({"y": 1.0, "time": np.nan}, "needs a time"),
        ({"y": 1.0, "time": "2026-01-01"}, "a date"),
        ({"y": 1.0, "time": 9, "error_sd": -1}, "error_sd"),
        ({"y": 1.0, "time": 9, "inputs": 1.0}, "inputs"),
    ],
)
def test_a_refused_reading_changes_nothing(arguments, message):
    y, known, live = readings(LEVEL), {"times": np.arange(ROWS)}, un.OnlineFilter(LEVEL)
    feed(live, y, known, range(5))
    with pytest.raises(ValueError, match=message):
        live.update(**arguments)
    assert_rows(feed(live, y, known, range(5, ROWS)), un.filter(LEVEL, y), slice(5, None))
    assert live.count == ROWS


def test_a_reading_that_the_model_rules_out():
    live = un.OnlineFilter(un.local_level(0.0, 0.0))
    feed(live, np.ones(3), {}, range(3))
    with pytest.raises(ValueError, match="rules this reading out"):
        live.update(2.0)
    assert live.update(None).signal == 1.0


def test_time_zones_and_copies():
    live, start = un.OnlineFilter(LEVEL), pd.Timestamp("2026-03-29 00:30", tz="UTC")
    live.update(1.0, time=start)
    twin = copy.deepcopy(live)
    later = start + pd.Timedelta(seconds=4)
    ours = live.update(2.0, time=later.tz_convert("Europe/Berlin").to_pydatetime())
    assert_array_equal(ours.cov, twin.update(2.0, time=later).cov)
    assert_allclose(ours.cov, un.filter(LEVEL, [1.0, 2.0], times=[0, 4]).cov[1])
    last = live.update(3.0, time=later.tz_localize(None).to_pydatetime() + pd.Timedelta(seconds=3))
    assert_allclose(last.cov, un.filter(LEVEL, [1.0, 2.0, 3.0], times=[0, 4, 7]).cov[2])
    with pytest.raises(ValueError, match="a number as its time"):
        live.update(3.0, time=9)
    assert "level=" in repr(ours) and "3 readings" in repr(live) and len(ours.to_frame()) == 1


@pytest.mark.parametrize("lag", [0, 4])
def test_memory_is_constant(lag):
    live = un.OnlineFilter(LEVEL, lag=lag)
    feed(live, np.ones(10), {}, range(10))
    tracemalloc.start()
    for _ in range(2000):
        live.update(1.0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000
