"""Components, model choice, outliers, uneven times and data frames; and how time grows with length."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
from bench_engine import RNG, close, dense, readings, statsmodels_for
from harness import Case

import unnoise as un


def their_fit(y, level, **structure):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    with warnings.catch_warnings(action="ignore"):
        return UnobservedComponents(y, level, **structure).fit(disp=False)


def their_choice(y):
    """The best by BIC of four models, where unnoise tries about ten."""
    fits = [their_fit(y, level) for level in ("llevel", "strend", "lltrend")] + [
        their_fit(y, "llevel", autoregressive=1)
    ]
    return min(fits, key=lambda fit: fit.bic)


def near(a, b):
    return np.median(np.abs(a - b)) < 0.3


def choosing(rows):
    y = un.simulate(un.local_level(0.3, 1), rows, rng=RNG).y
    peer = "statsmodels, 4 plain fits"
    yield Case(
        f"select_model, {rows} rows",
        lambda: un.select_model(y),
        peer,
        lambda: their_choice(y),
        lambda a, b: near(un.smooth(a, y).signal, b.smoother_results.smoothed_forecasts[0]),
    )
    yield Case(
        f"smooth_automatically, {rows} rows",
        lambda: un.smooth_automatically(y)[1].signal,
        peer,
        lambda: their_choice(y).smoother_results.smoothed_forecasts[0],
        near,
    )
    yield Case(
        f"forecast_automatically, {rows} rows",
        lambda: un.forecast_automatically(y, 1)[1],
        peer,
        lambda: their_choice(y).forecast(1),
        lambda a, b: a.lower[0] < b[0] < a.upper[0],
    )
    yield Case(
        f"fit, then smooth with its rivals, {rows} rows",
        lambda: un.smooth(un.fit(un.local_level(), y), y).signal,
        "statsmodels, no doubt",
        lambda: their_fit(y, "llevel").smoother_results.smoothed_forecasts[0],
        near,
    )


def weekly(weeks):
    """Hourly readings with a daily wave that halves at weekends. The peer is told both periods."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel
    from statsmodels.tsa.seasonal import MSTL

    hours = np.arange(168 * (weeks + 1))
    truth = 8 * np.maximum(np.sin(2 * np.pi * (hours - 6) / 24), 0) * np.where(hours // 24 % 7 < 5, 1, 0.5)
    y = (truth + un.simulate(un.local_level(0.02, 1), len(hours), rng=RNG).y)[:-168]

    def theirs():
        seasons = MSTL(y, periods=(24, 168)).fit().seasonal.sum(axis=1)
        return ETSModel(y - seasons).fit(disp=False).forecast(168) + seasons[-168:]

    return Case(
        f"forecast_automatically, {weeks} weeks of hours",
        lambda: un.forecast_automatically(y, 168, times=np.datetime64("2024-01-01T00") + hours[:-168])[1].signal,
        "statsmodels, MSTL and ETS",
        theirs,
        lambda ours, theirs: np.std(ours - truth[-168:]) < 1.2 * np.std(theirs - truth[-168:]),
    )


def components(rows):
    """Each side builds its model from the same values, and smooths."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    X, fade = RNG.normal(size=(rows, 2)), np.exp(-1 / 20)
    parts = {  # ours, and their structure and values after those of the level
        "AR(2)": (lambda: un.autoregressive(2, [0.5, 0.2], 1.0), {"autoregressive": 2}, [1.0, 0.5, 0.2]),
        "season of 7": (lambda: un.seasonal(7, 0.1), {"freq_seasonal": [{"period": 7}]}, [0.01]),
        "cycle": (
            lambda: un.cycle(9, 20, 2.0),
            {"cycle": True, "stochastic_cycle": True, "damped_cycle": True},
            [4 * (1 - fade**2), 2 * np.pi / 9, fade],
        ),
        "regression": (lambda: un.regression(X), {"exog": X, "mle_regression": False}, []),
    }
    for name, (part, structure, values) in parts.items():
        y = un.simulate(un.local_level(0.3, 1) + part(), rows, rng=RNG).y

        def theirs(y=y, structure=structure, values=values):
            return UnobservedComponents(y, "llevel", **structure).smooth([1, 0.09, *values], return_ssm=True)

        yield Case(
            f"build and smooth level + {name}, {rows} rows",
            lambda y=y, part=part: un.smooth(un.local_level(0.3, 1) + part(), y).signal,
            "statsmodels",
            theirs,
            lambda a, b: close(a[50:], b.smoothed_forecasts[0, 50:], 0.05),
        )


def uneven(rows):
    """The peer is given its matrices ready made."""
    times, model = RNG.exponential(size=rows).cumsum(), un.constant_velocity(1, 0.5, 1.0)
    frame, dt = pd.Series(un.simulate(model, times=times, rng=RNG).y, name="x"), np.append(np.diff(times), 1)
    peer = statsmodels_for(
        un.LinearGaussian(np.eye(2), [[1, 0]], np.eye(2), 1, [0, 0], 1e6 * np.eye(2)), frame.to_numpy()[:, None].copy()
    )
    peer["transition"], peer["state_cov"] = (
        np.array([[dt**0, dt], [0 * dt, dt**0]]),
        np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]) / 4,
    )

    def agree(ours, theirs):
        return near(np.asarray(ours), theirs.smoothed_state[0])

    name, polars = f"uneven times, {rows} rows", pl.Series("x", frame.to_numpy())
    yield Case(
        f"smooth {name}", lambda: un.smooth(model, frame, times=times).signal, "statsmodels", peer.smooth, agree, 10
    )
    yield Case(
        f"smooth to a frame, {name}",
        lambda: un.smooth(model, frame, times=times).to_frame()["x_estimate"],
        "statsmodels, no frame",
        peer.smooth,
        agree,
    )
    yield Case(
        f"smooth to a Polars frame, {name}",
        lambda: un.smooth(model, polars, times=times).to_frame()["x_estimate"],
        "statsmodels, no frame",
        peer.smooth,
        agree,
    )
    yield Case(
        f"smooth with Robust(), {name}",
        lambda: un.smooth(model, frame, times=times, method=un.Robust()).signal,
        "statsmodels, not robust",
        peer.smooth,
        agree,
    )


def other_verbs(rows):
    model = dense(3, 1)
    y = readings(model, rows, True)
    peer, longer = statsmodels_for(model, y), statsmodels_for(model, np.vstack([y, np.full((12, 1), np.nan)]))
    yield Case(f"loglik, {rows} rows", lambda: un.loglik(model, y), "statsmodels", peer.loglike, close)
    yield Case(
        f"forecast, {rows} rows",
        lambda: un.forecast(model, y, 12).signal,
        "statsmodels",
        lambda: longer.filter().forecasts.T[-12:],
        close,
    )
    yield Case(
        f"simulate, {rows} rows",
        lambda: un.simulate(model, rows).states,
        "statsmodels",
        lambda: peer.simulate(rows)[1],
        lambda a, b: a.shape == b.shape and 0.4 < a.std() / b.std() < 2.5,
    )
    sampler = peer.simulation_smoother(simulation_output=1)

    def their_paths():
        return np.array([(sampler.simulate(), sampler.simulated_state.T.copy())[1] for _ in range(10)])

    yield Case(
        f"sample_paths, 10 of {rows} rows",
        lambda: un.sample_paths(model, y, 10),
        "statsmodels",
        their_paths,
        lambda a, b: (a.mean(axis=0) - b.mean(axis=0)).std() < a.std(axis=0).mean(),
    )


def growth(name, job, rows):
    """Ten times the input may cost at most 12 times the time."""
    y = un.simulate(un.local_level(0.3, 1), rows, rng=RNG).y
    y[RNG.random(rows) < 0.05] = np.nan
    parts = np.split(y, 10)
    return Case(
        f"{name}, {rows} rows",
        lambda: job(y),
        "itself on ten tenths",
        lambda: [job(part) for part in parts],
        lambda a, b: near(a[: len(b[0])], b[0]),
        10 / 12,
    )


def cases():
    for rows in (101, 5003):
        yield from choosing(rows)
    yield from map(weekly, (5, 53))
    for rows in (101, 100_003):
        yield from uneven(rows)
        yield from other_verbs(rows)
        yield from components(rows)
    model = un.local_trend(0.3, 0.01, 1)
    yield growth("smooth", lambda y: un.smooth(model, y).signal, 10_000_000)
    yield growth("smooth_automatically", lambda y: un.smooth_automatically(y)[1].signal, 2_000_000)
