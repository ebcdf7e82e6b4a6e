"""Track a target that flies straight or turns either way, and say when it turns."""

import numpy as np

import unnoise as un

NOISE_SD = 30.0


def flight(turn_rate):
    """States x, vx, y, vy, one second apart, for a steady turn in radians a second."""
    c, s = np.cos(turn_rate), np.sin(turn_rate)
    ahead, aside = (s / turn_rate, (1 - c) / turn_rate) if turn_rate else (1.0, 0.0)
    return un.LinearGaussian(
        transition=[[1, ahead, 0, -aside], [0, c, 0, -s], [0, aside, 1, ahead], [0, s, 0, c]],
        observation=[[1, 0, 0, 0], [0, 0, 1, 0]],
        process_cov=np.kron(np.eye(2), 0.05 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])),
        observation_cov=NOISE_SD**2 * np.eye(2),
        initial_mean=[0, 60, 0, 0],
        initial_cov=np.diag([100.0, 10.0, 100.0, 10.0]) ** 2,
    )


model = un.Switching(
    modes=[flight(0.0), flight(0.12), flight(-0.12)],
    mode_transition=[[0.97, 0.015, 0.015], [0.07, 0.93, 0.0], [0.07, 0.0, 0.93]],
    mode_names=["straight", "left", "right"],
)
truth = un.simulate(model, 300, rng=4)
single = un.fit(un.constant_velocity(dims=2), truth.y)
smoothed = un.smooth(model, truth.y)
for name, track in {
    "readings": truth.y,
    "best constant-velocity filter": un.filter(single, truth.y).signal,
    "mixture filter": un.filter(model, truth.y).signal,
    "best constant-velocity smoother": un.smooth(single, truth.y).signal,
    "mixture smoother": smoothed.signal,
}.items():
    print(f"{name:32} {np.sqrt(np.mean((track - truth.signal) ** 2)):5.1f} m in each coordinate")
print(f"the most probable path has the right mode {np.mean(smoothed.mode_path == truth.mode_path):.0%} of the time")
smoothed.plot().savefig("manoeuvring_target.png", dpi=70)
