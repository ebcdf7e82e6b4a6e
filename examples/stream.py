"""Follow a live sensor: flag wild readings, raise an alarm when its level jumps, and see how soon that comes."""

import numpy as np
from matplotlib.figure import Figure

import unnoise as un

model = un.local_level(drift_sd=0.1, noise_sd=1.0)


def follow(y):
    live = un.OnlineFilter(model, un.Robust())
    return [live.update(reading) for reading in y]


def alarms(updates):
    return np.flatnonzero([update.change for update in updates])


rows = np.arange(20_000)
print(f"False alarms in {len(rows)} ordinary rows: {len(alarms(follow(un.simulate(model, len(rows)).y)))}")
for size in (3, 5, 10):
    raised = alarms(follow(un.simulate(model, 5000, rng=size).y + size * (rows[:5000] // 100 % 2)))
    delays = raised[raised % 100 < 20] % 100
    print(f"Jumps of {size}: {len(delays)} of 49 found within 20 rows, a median of {np.median(delays):g} rows late")

y = un.simulate(model, 200).y + 7 * (rows[:200] >= 130) - 9 * (rows[:200] == 60)
updates = follow(y)
wild, (lower, upper) = [u.outlier for u in updates], np.transpose([(u.lower, u.upper) for u in updates])
figure = Figure(figsize=(9, 3), layout="constrained")
axes = figure.subplots()
axes.plot(y, ".", color="0.6", markersize=3, label="readings")
axes.fill_between(range(200), lower, upper, alpha=0.4, label="95% band")
axes.plot(np.flatnonzero(wild), y[wild], "x", color="tab:red", label="outlier")
axes.vlines(alarms(updates), y.min(), y.max(), color="tab:red", linewidth=0.8, label="change alarm")
axes.set(xlabel="row")
axes.legend(frameon=False, ncols=2)
figure.savefig("stream.png", dpi=90)
