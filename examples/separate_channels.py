"""Separate a recording and remove its spikiest source, such as a blink: python separate_channels.py [TABLE.csv]

The table has a header row and one column for each channel. Without one, a noisy mixture is made up.
"""

import sys

import numpy as np

import unnoise as un

if len(sys.argv) > 1:
    table = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
    names, X = table.dtype.names, np.column_stack([table[name] for name in table.dtype.names])
else:
    rng, t = np.random.default_rng(1), np.arange(1500)
    blinks = 6 * np.exp(-0.5 * ((t % 330 - 150) / 8) ** 2)
    sources = np.column_stack([blinks, 1.4 * np.sin(t / 14), np.sign(np.sin(t / 37))])
    X = sources @ rng.normal(size=(3, 6)) + rng.normal(size=(1500, 6)) * [0.2, 0.3, 0.4, 0.5, 0.7, 1.0]
    names = [f"sensor{k}" for k in range(6)]

found = un.separate(X, names=names)
spikiest = int(np.argmax(np.nanmean(found.sources**4, axis=0)))
cleaned = found.rebuild(without=spikiest)
worst = np.abs(found.mixing[:, spikiest]).argmax()
print(found)
print(f"Without source{spikiest}, the range of {names[worst]} falls", end=" ")
print(f"from {np.ptp(X[:, worst]):.3g} to {np.ptp(cleaned[:, worst]):.3g}.")
found.plot().savefig("separation.png", dpi=70)
