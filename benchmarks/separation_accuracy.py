"""Print the error of separation over that of the MMSE demixer: python benchmarks/separation_accuracy.py [SEEDS]"""

import sys
import warnings
from pathlib import Path

import numpy as np
from picard import picard
from sklearn.decomposition import FastICA

import unnoise as un

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference.mixtures import UNIFORM, simulate

KINDS = {"Laplace": [1], "sparse": [0.5], "uniform": [UNIFORM], "mixed": [UNIFORM, 1]}
ROWS = [(n, m, snr, "Laplace", 1) for snr in (0, 10, 20) for n, m in [(2, 2), (4, 4), (8, 8), (4, 8)]]
ROWS += [(4, 4, 10, "sparse", 1), (3, 6, 10, "Laplace", 100)]
ROWS += [(4, 4, snr, *kind) for kind in [("Laplace", 10), ("uniform", 1), ("mixed", 1)] for snr in (0, 10, 20)]


def errors(n, m, snr, kind, unevenness, seed):
    case = simulate(n, m, snr, seed, KINDS[kind], unevenness=unevenness)
    found, extended = un.separate(case.X, n), UNIFORM in KINDS[kind]
    outputs = [
        found.sources,
        case.X @ found.demixing.T,
        FastICA(n, random_state=0).fit_transform(case.X),
        picard(case.X.T, n_components=n, ortho=False, extended=extended, tol=1e-5, random_state=0)[2].T,
    ]
    return [case.relative_error(y) for y in outputs]


warnings.simplefilter("ignore")
seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
print("| sources x sensors | SNR, dB | sources | noise | default | linear | FastICA | Picard |\n" + "|---" * 8 + "|")
for n, m, snr, kind, unevenness in ROWS:
    means = np.mean([errors(n, m, snr, kind, unevenness, seed) for seed in seeds], axis=0)
    cells = [f"{n} x {m}", str(snr), kind, "equal" if unevenness == 1 else f"1:{unevenness}"]
    print(f"| {' | '.join(cells + [f'{mean:.3f}' for mean in means])} |", flush=True)
