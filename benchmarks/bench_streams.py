"""One reading at a time, beside filterpy and fast-kalman; and `unnoise watch`."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from bench_fleets import close, matrices
from harness import Case
from waiting import compile_bytecode

import unnoise as un

ROWS = 5003


def readings(m, rows=ROWS):
    rng = np.random.default_rng()
    return 0.3 * rng.normal(size=(rows, m)).cumsum(axis=0) + rng.normal(size=(rows, m))


def ours(model, rows, method=None, **options):
    def run():
        update = un.OnlineFilter(model, method, **options).update
        for row in rows:
            last = update(row)
        return last.mean

    return run


def filterpy_loop(n, m, rows):
    from filterpy.kalman import KalmanFilter

    def run():
        peer = KalmanFilter(n, m)
        (peer.F, peer.H, peer.Q, peer.R), peer.x = matrices(n, m), np.zeros(n)
        for row in rows:
            peer.predict()
            peer.update(row)
        return peer.x

    return run


def fast_kalman_loop(n, m, rows):
    import kalman

    F, H, Q, R, P = (matrix.ravel().tolist() for matrix in (*matrices(n, m), np.eye(n)))

    def run():
        peer = kalman.LinearKalmanFilter(n, m, [0.0] * n, P, F, Q, H, R)
        update = peer.update
        for row in rows:
            update(row)
        return peer.x

    return run


def linear(n, m):
    F, H, Q, R = matrices(n, m)
    return un.LinearGaussian(F, H, Q, R, np.zeros(n), F @ F.T + Q)  # the peers predict before the first reading


def uneven_times():
    from filterpy.kalman import KalmanFilter

    y, times = readings(1)[:, 0].tolist(), np.cumsum(np.random.default_rng().uniform(0.5, 2, ROWS)).tolist()

    def run():
        live = un.OnlineFilter(un.constant_velocity(1, 1.0, 1.0))
        return [live.update(value, time) for value, time in zip(y, times, strict=True)][-1].mean

    def peer():
        live = KalmanFilter(2, 1)
        live.H = np.array([[1.0, 0.0]])
        for value, dt in zip(y, np.diff(times, prepend=0.0).tolist(), strict=True):
            live.predict(F=np.array([[1, dt], [0, 1]]), Q=np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))
            live.update(value)
        return live.x[:, 0]

    return Case(f"{ROWS} updates at uneven times, 2 x 1", run, "filterpy", peer, close, 5)


def swing(x, dt=None):
    return np.array([x[0] + 0.1 * x[1], x[1] - 0.1 * np.sin(x[0])])


def near(mine, theirs):
    """For methods that differ from the peer's: within the noise of a reading."""
    return np.abs(np.ravel(mine) - np.ravel(theirs)).max() < 1


def pendulum(rows):
    from filterpy.kalman import ExtendedKalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter

    model = un.Nonlinear(lambda x: swing(x), lambda x: x[:1], 0.01 * np.eye(2), 0.1, [0.5, 0.0], np.eye(2))
    y, H = un.simulate(model, rows, rng=None).y.tolist(), np.array([[1.0, 0.0]])

    def extended():
        live = ExtendedKalmanFilter(2, 1)
        live.x, live.R = np.array([0.5, 0.0]), 0.1 * np.eye(1)
        for t, value in enumerate(y):
            if t:
                F = np.array([[1, 0.1], [-0.1 * np.cos(live.x[0]), 1]])
                live.x, live.P = swing(live.x), F @ live.P @ F.T + 0.01 * np.eye(2)
            live.update(value, lambda x: H, lambda x: x[:1])
        return live.x

    def unscented():
        live = UnscentedKalmanFilter(2, 1, 1.0, lambda x: x[:1], swing, MerweScaledSigmaPoints(2, 1.0, 2.0, 0.0))
        live.x, live.Q, live.R = np.array([0.5, 0.0]), 0.01 * np.eye(2), 0.1 * np.eye(1)
        for value in y:
            live.predict()
            live.update(value)
        return live.x

    yield Case(f"{rows} updates of an extended filter", ours(model, y), "filterpy", extended, close)
    yield Case(f"{rows} updates of an unscented filter", ours(model, y, un.Unscented()), "filterpy", unscented, near)


def filterpy_level(drift_sd):
    from filterpy.kalman import KalmanFilter

    live = KalmanFilter(1, 1)
    live.H[:], live.Q[:], live.P[:] = 1.0, drift_sd**2, 100.0
    return live


def outliers_and_modes(rows):
    from filterpy.kalman import IMMEstimator

    y, chances = readings(1)[:rows, 0].tolist(), np.array([[0.95, 0.05], [0.3, 0.7]])

    def gated():
        live = filterpy_level(0.3)
        for value in y:
            live.predict()
            if (value - live.x[0, 0]) ** 2 < 20 * (live.P[0, 0] + 1):
                live.update(value)
        return live.x

    def interacting():
        live = IMMEstimator([filterpy_level(0.1), filterpy_level(1.0)], [0.85, 0.15], chances)
        for value in y:
            live.predict()
            live.update(value)
        return live.x

    robust, modes = (
        un.local_level(0.3, 1.0),
        un.Switching([un.local_level(0.1, 1.0), un.local_level(1.0, 1.0)], chances),
    )
    yield Case(f"{rows} updates with Robust()", ours(robust, y, un.Robust()), "filterpy with a gate", gated, near)
    yield Case(f"{rows} updates of a switching model", ours(modes, y), "filterpy IMM", interacting, near)


def fixed_lag(lag):
    y, live, peer = readings(1)[: lag + 1, 0], un.OnlineFilter(un.local_level(0.3, 1.0), lag=lag), filterpy_level(0.3)
    for value in y:
        live.update(value)
    means, covs, _, _ = peer.batch_filter(y)
    return Case(
        f"smoothed(), lag={lag}",
        lambda: live.smoothed().signal,
        "filterpy rts_smoother",
        lambda: peer.rts_smoother(means, covs)[0],
        near,
    )


def saving(folder):
    """The baseline checks nothing and would run any code in the file, so there is no target."""

    def pickled(value):
        with open(folder / "new", "wb") as file:
            pickle.dump(value, file)
            file.flush()
            os.fsync(file.fileno())
        return pickle.loads((folder / "new").replace(folder / "pickled").read_bytes())

    def case(name, mine, theirs, agree):
        return Case(name, mine, "pickle, written atomically", lambda: pickled(theirs), agree, 0)

    for lag in (0, 1000):
        live, peer, y = un.OnlineFilter(un.local_level(0.3, 1.0), lag=lag), filterpy_level(0.3), readings(1)[: lag + 9]
        for value in y:
            live.update(value)
        yield case(
            f"save and load a stream, lag={lag}",
            lambda live=live: live.save(folder / "state") or un.OnlineFilter.load(folder / "state"),
            (peer, peer.batch_filter(y)),
            lambda mine, theirs: mine.count == len(theirs[1][0]),
        )
    for count in (1, 1000):
        models = {str(k): un.local_trend(0.1, 0.01, 1.0 + k) for k in range(count)}
        yield case(
            f"save_model and load_model, {count} model(s)",
            lambda models=models: un.save_model(models, folder / "models") or un.load_model(folder / "models"),
            models,
            lambda mine, theirs: repr(mine) == repr(theirs),
        )


SCRIPT = """
import sys
from filterpy.kalman import KalmanFilter
live = KalmanFilter(1, 1)
live.H[:], live.Q[:] = 1.0, 0.09
for line in list(sys.stdin)[1:]:
    t, v = line.split(",")
    live.predict(); live.update(float(v))
    print(t, v.strip(), live.x[0, 0], live.P[0, 0] ** 0.5, sep=",")
"""


def command(folder, rows, target):
    un.save_model(un.local_level(0.3, 1.0), folder / "model.json")
    text = "t,v\n" + "".join(f"{t},{value:.4f}\n" for t, value in enumerate(readings(1, rows)[:, 0]))

    def last_estimate(*arguments):
        done = subprocess.run([sys.executable, *arguments], input=text, text=True, capture_output=True, check=True)
        return float(done.stdout.splitlines()[-1].split(",")[2])

    return Case(
        f"unnoise watch, {rows} rows, with outliers and alarms",
        lambda: last_estimate("-m", "unnoise", "watch", "-", "--model", folder / "model.json"),
        "a filterpy script without them",
        lambda: last_estimate("-c", SCRIPT),
        lambda mine, theirs: abs(mine - theirs) < 2,
        target,
    )


def cases():
    for n, m in ((1, 1), (4, 2), (13, 3)):
        y = readings(m)
        yield Case(f"{ROWS} updates, {n} x {m}", ours(linear(n, m), y), "filterpy", filterpy_loop(n, m, y), close, 5)
        if n < 13:
            rows = y.tolist()
            name, peer = f"{ROWS} updates from lists, {n} x {m}", fast_kalman_loop(n, m, rows)
            yield Case(name, ours(linear(n, m), rows), "fast-kalman", peer, close, 1)
    y = readings(1)
    yield Case("100 updates, 1 x 1", ours(linear(1, 1), y[:100]), "filterpy", filterpy_loop(1, 1, y[:100]), close)
    yield Case(f"{ROWS} updates, lag=5", ours(linear(1, 1), y, lag=5), "filterpy", filterpy_loop(1, 1, y), close)
    fit = un.fit(un.local_level(), y[:200])
    yield Case(f"{ROWS} updates under a fit, with its doubt", ours(fit, y), "filterpy", filterpy_loop(1, 1, y), near)
    yield uneven_times()
    for rows in (100, 1003):
        yield from pendulum(rows)
        yield from outliers_and_modes(rows)
        yield fixed_lag(rows)
    with tempfile.TemporaryDirectory() as folder:
        yield from saving(Path(folder))
        compile_bytecode()
        yield command(Path(folder), ROWS, 1)
        yield command(Path(folder), 200_003, 2)
