"""Track a pendulum from the sine of its angle, and learn its length and damping on the way."""

import matplotlib.pyplot as plt
import numpy as np

import unnoise as un


def swing(x, params, dt):
    angle, speed = x
    speed = speed - dt * (9.81 / params["length"] * np.sin(angle) + params["damping"] * speed)
    return np.array([angle + dt * speed, speed])


def pendulum(length, damping):
    return un.Nonlinear(
        transition=swing,
        observation=lambda x: np.sin(x[0]),
        process_cov=np.diag([0, 0.004]),
        observation_cov=0.01,
        initial_mean=[0.8, 0],
        initial_cov=0.02 * np.eye(2),
        params={"length": length, "damping": damping},
        dt=0.05,
    )


truth = {"length": 1.0, "damping": 0.2}
y = un.simulate(pendulum(**truth), 900).y
unknown = pendulum(un.Free(1.5), un.Free(0.5))
found = un.filter(unknown, y, method=un.Dual())
print("dual filter:       ", found.params)
print("maximum likelihood:", un.fit(unknown, y).params)

t = 0.05 * np.arange(len(y))
figure, axes = plt.subplots(3, sharex=True, figsize=(8, 5), layout="constrained")
axes[0].plot(t, y, ".", color="0.6", markersize=2)
axes[0].plot(t, found.signal, linewidth=1)
axes[0].set_ylabel("sin(angle)")
for panel, (name, value) in zip(axes[1:], truth.items(), strict=True):
    path, margin = found.param_path[name], 1.96 * found.param_sd[name]
    panel.fill_between(t, path - margin, path + margin, alpha=0.25, linewidth=0, label="95% band")
    panel.plot(t, path, label="learnt")
    panel.axhline(value, color="k", linestyle=":", label="truth")
    panel.set_ylabel(name)
axes[1].legend(ncols=3, frameon=False)
axes[2].set_xlabel("seconds")
figure.savefig("pendulum.png", dpi=80)
