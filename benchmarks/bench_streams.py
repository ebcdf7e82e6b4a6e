"""One reading at a time, beside filterpy and fast-kalman; and `unnoise watch`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from bench_fleets import close, matrices
from harness import Case

import unnoise as un

ROWS = 5003


def readings(m):
    rng = np.random.default_rng()
    return 0.3 * rng.normal(size=(ROWS, m)).cumsum(axis=0) + rng.normal(size=(ROWS, m))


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


def pendulum():
    from filterpy.kalman import ExtendedKalmanFilter

    def swing(x):
        return np.array([x[0] + 0.1 * x[1], x[1] - 0.1 * np.sin(x[0])])

    model = un.Nonlinear(swing, lambda x: x[:1], 0.01 * np.eye(2), 0.1, [0.5, 0.0], np.eye(2))
    y, H = un.simulate(model, 1003, rng=None).y.tolist(), np.array([[1.0, 0.0]])

    def peer():
        live = ExtendedKalmanFilter(2, 1)
        live.x, live.R = np.array([0.5, 0.0]), 0.1 * np.eye(1)
        for t, value in enumerate(y):
            if t:
                F = np.array([[1, 0.1], [-0.1 * np.cos(live.x[0]), 1]])
                live.x, live.P = swing(live.x), F @ live.P @ F.T + 0.01 * np.eye(2)
            live.update(value, lambda x: H, lambda x: x[:1])
        return live.x

    return Case("1003 updates of an extended filter", ours(model, y), "filterpy", peer, close)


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


def command(folder):
    un.save_model(un.local_level(0.3, 1.0), folder / "model.json")
    text = "t,v\n" + "".join(f"{t},{value:.4f}\n" for t, value in enumerate(readings(1)[:, 0]))

    def last_estimate(*arguments):
        done = subprocess.run([sys.executable, *arguments], input=text, text=True, capture_output=True, check=True)
        return float(done.stdout.splitlines()[-1].split(",")[2])

    return Case(
        f"unnoise watch, {ROWS} rows, with outliers and alarms",
        lambda: last_estimate("-m", "unnoise", "watch", "-", "--model", folder / "model.json"),
        "a filterpy script without them (no target)",
        lambda: last_estimate("-c", SCRIPT),
        lambda mine, theirs: abs(mine - theirs) < 2,
        0,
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
    yield uneven_times()
    yield pendulum()
    with tempfile.TemporaryDirectory() as folder:
        yield command(Path(folder))
