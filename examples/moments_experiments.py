"""Score the estimators of a mean and variance on simulated readings: python moments_experiments.py [SEEDS]"""

import sys

import numpy as np

import unnoise as un
from unnoise.report.canvas import Sheet, styled

SEEDS = int(sys.argv[1]) if len(sys.argv) > 1 else 20
LEVELS = (0, 1, 4, 16, 64)  # error variances are uniform between 0 and this
START = (0, 1, 1, 1)
STEPS = np.arange(4000)
MEAN, VAR = np.sin(2 * np.pi * STEPS / 4000), 1 + 0.5 * np.sin(2 * np.pi * STEPS / 2000)


def estimators(window):
    return {
        "conventional": {"method": "conventional", "window": window, "start": START},
        "extension": {"method": "extension", "window": window, "start": START},
        "grid": {"window": window},
        "grid, window learnt": {},
    }


def inside(band, truth):
    return (band[:, 0] <= truth) & (truth <= band[:, 1])


def scores(mean, var, level, options, seeds, rows):
    """The two RMSEs, the variance's bias and the two coverages over some rows, averaged over seeds."""
    found = []
    for seed in range(seeds):
        rng = np.random.default_rng([seed, level])
        r = rng.uniform(0, level, len(mean))
        moments = un.track_moments(mean + rng.normal(size=len(r)) * np.sqrt(var + r), np.sqrt(r), **options)
        misses = (moments.mean - mean)[rows], (moments.var - var)[rows]
        bands = (moments.mean_interval, mean), (moments.var_interval, var)
        held = [inside(band, truth)[rows].mean() for band, truth in bands]
        found.append([np.mean(misses[0] ** 2), np.mean(misses[1] ** 2), misses[1].mean(), *held])
    return np.mean(found, axis=0) ** (0.5, 0.5, 1, 1, 1)


def table(title, mean, var, window, seeds, rows):
    print(f"\n{title}\n{'':26}RMSE: mean, var   var bias   coverage: mean, var")
    found = {name: [] for name in estimators(window)}
    for level in LEVELS:
        for name, options in estimators(window).items():
            found[name].append(scores(mean, var, level, options, seeds, rows))
            print(f"{level:3} {name:20}", *(f"{value:9.3f}" for value in found[name][-1]))
    return found


table("Stationary, at the last of 2000 readings", np.ones(2000), np.ones(2000), np.inf, SEEDS, slice(-1, None))
tracking = table("Drifting, after reading 500", MEAN, VAR, 50, max(SEEDS // 10, 1), slice(500, None))

figure = Sheet(figsize=(9, 3.4), layout="constrained")
for k, (axes, quantity) in enumerate(zip(figure.subplots(1, 2), ("mean", "variance"), strict=True)):
    for name, rows in tracking.items():
        styled(axes).plot(list(map(str, LEVELS)), np.array(rows)[:, k], "o-", label=name)
    axes.set(xlabel="largest error variance", ylabel=f"RMSE of the {quantity}", yscale="log" if k else "linear")
axes.legend(frameon=False)
figure.savefig("moments_rmse.png", dpi=90)

sd = np.repeat([0.0, 2.0], [3000, 9000])
print("\nThe variance leaps from 0.01 to 1 as the error bars leap from 0 to 2")
for name, options in list(estimators(50).items())[1:]:
    waits, later = [], []
    for seed in range(max(SEEDS // 10, 1)):
        y = np.random.default_rng(seed).normal(size=len(sd)) * np.where(sd > 0, 5**0.5, 0.1)
        after = un.track_moments(y, sd, **options).var[3000:]
        waits.append(np.argmax(np.append(after, 1) > 0.5))
        later.append(after[300])
    print(
        f"{name:20} passes 0.5 after a median of {np.median(waits):.0f} of 9000 readings, within 300 in "
        f"{np.mean(np.less(waits, 300)):.0%} of runs; median at reading 300: {np.median(later):.2f}"
    )


def other_kinds(rng, n):
    """The true mean, and the scatter about it, whose variance is 1."""
    walk, normal = rng.normal(size=n).cumsum(), rng.normal(size=n)
    yield from ((f"mean wanders by {size} a reading", size * walk, normal) for size in (0.02, 0.1, 2))
    yield "mean steps by 3", 3.0 * (np.arange(n) > n / 2), normal
    yield "Student's t(5) values", np.zeros(n), rng.standard_t(5, n) * 0.6**0.5
    yield "exponential values", np.zeros(n), rng.exponential(size=n) - 1


print("\nCoverage of the mean and the variance under defaults, over all rows: one-sided, then smoothed")
for n in (30, 200, 1500):
    held = {}
    for seed in range(max(SEEDS * 150 // (n + 250), 1)):
        rng = np.random.default_rng([seed, n])
        for name, mean, scatter in other_kinds(rng, n):
            sd = rng.uniform(0.2, 1, n)
            y = mean + scatter + sd * rng.normal(size=n)
            runs = [un.track_moments(y, sd, smooth=smooth) for smooth in (False, True)]
            pairs = [pair for run in runs for pair in ((run.mean_interval, mean), (run.var_interval, 1))]
            held.setdefault(name, []).append([inside(*pair).mean() for pair in pairs])
    for name, rows in held.items():
        print(f"{n:5} {name:32}", *(f"{value:6.2f}" for value in np.mean(rows, axis=0)))
