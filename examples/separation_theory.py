"""How near plain ICA comes to the MMSE demixer, against source shape, SNR and sample size: theory beside simulation."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import unnoise as un
from unnoise import separation as sep

MIXING = np.array([[1, 0.5], [0.5, 1]])
RUNS = 20
rng = np.random.default_rng(0)
warnings.filterwarnings("ignore", ".*too nearly Gaussian")


def errors(shape, snr, samples):
    """Relative MSE of the inverse, ICA by the expansion, ICA by integration, and ICA in simulations (mean, error)."""
    noise = 1.25 * 10 ** (-snr / 10)
    predicted = sep.predicted_mse(MIXING, noise, shape, samples, compensate=True)
    floor = sep.cramer_rao_floor(sep.kappa([shape, shape]), samples).sum() / predicted.mmse
    integrated = sep.relative_mse(sep.limiting_ica(MIXING, noise, shape), MIXING, noise) + floor
    runs = []
    for _ in range(RUNS):
        X = sep.generalised_gaussian([shape, shape], samples, rng) @ MIXING.T
        X += rng.normal(scale=noise**0.5, size=X.shape)
        runs.append(sep.relative_mse(un.separate(X, 2, method="ica", shape=shape).demixing, MIXING, noise))
    spread = np.std(runs) / RUNS**0.5
    return predicted.inverse / predicted.mmse, predicted.ica / predicted.mmse, integrated, np.mean(runs), spread


sweeps = {
    "source shape (20 dB, 20 000 samples)": {shape: (shape, 20, 20_000) for shape in (1, 1.25, 1.5, 3, 4, 8)},
    "SNR in dB (shape 4, 20 000 samples)": {snr: (4, snr, 20_000) for snr in (5, 10, 15, 20, 30, 40)},
    "samples (shape 4, 20 dB)": {samples: (4, 20, samples) for samples in (500, 2000, 8000, 32_000)},
}
figure = Figure(figsize=(11, 3.4), dpi=90, layout="constrained")
for axes, (label, settings) in zip(figure.subplots(1, 3), sweeps.items(), strict=True):
    x = np.array(list(settings), float)
    inverse, expanded, integrated, simulated, spread = np.transpose([errors(*one) for one in settings.values()])
    if label.startswith("source"):  # the curves break at the Gaussian shape, where nothing can be separated
        x, inverse, expanded, integrated, simulated, spread = np.insert(
            [x, inverse, expanded, integrated, simulated, spread], 3, np.nan, axis=1
        )
    axes.plot(x, inverse, color="0.6", label="inverse of the true mixing")
    axes.plot(x, expanded, "--", color="C1", label="ICA, expansion + floor")
    axes.plot(x, integrated, color="C0", label="ICA, integration + floor")
    axes.errorbar(x, simulated, 2 * spread, fmt="k.", label="ICA, simulated")
    axes.set(xlabel=label, xscale="log" if label.startswith("samples") else "linear")
    axes.set_ylim(bottom=1)
figure.axes[0].set_ylabel("MSE over that of the MMSE demixer")
figure.axes[2].legend(frameon=False)
figure.savefig("separation_theory.png")
