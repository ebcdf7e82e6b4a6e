"""Whether standardised innovations look as they should: uncorrelated, of size 1, and normal."""

import math
from dataclasses import dataclass

import numpy as np

LEVEL = 0.01  # of each test
FEWEST = 10


@dataclass(frozen=True)
class Diagnostics:
    count: int
    size: float  # root mean square; 1 if the noise levels are right
    size_p: float
    white_p: float  # Ljung and Box's test
    worst_lag: int
    worst_correlation: float
    beyond_4_sd: int

    @property
    def white(self) -> bool:
        return not self.white_p < LEVEL

    @property
    def right_size(self) -> bool:
        return not self.size_p < LEVEL

    def sentences(self) -> list[str]:
        if self.count < FEWEST:
            return ["There are too few innovations (one-step prediction errors) to tell whether the model fits."]
        start = "The innovations (one-step prediction errors) are"
        white = f"{start} white: no pattern is left in them (p = {self.white_p:.2g})."
        if not self.white:
            chance = "< 1e-9" if self.white_p < 1e-9 else f"= {self.white_p:.1g}"
            white = (
                f"{start} not white: their correlation at lag {self.worst_lag} is {self.worst_correlation:.2f} "
                f"(p {chance}), so the model misses some pattern."
            )
        size = f"They are of the right size ({self.size:.2f} times what the model expects)."
        if not self.right_size:
            bands = "narrow" if self.size > 1 else "wide"
            size = f"They are not of the right size ({self.size:.2f} times what the model expects), "
            size += f"so the bands may be too {bands}."
        wild = self.beyond_4_sd > 1 + 3e-4 * self.count
        return [
            white,
            size,
            *([f"{self.beyond_4_sd} of them lie beyond 4 standard deviations: the tails are heavy."] if wild else []),
        ]


def autocorrelation(residuals: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlations at lags 1 to `lags`, pooled over columns, and the number of pairs behind each."""
    seen = np.isfinite(residuals)
    z, seen, width = np.where(seen, residuals, 0.0).ravel(), seen.ravel(), residuals.shape[1]
    shifts = width * np.arange(1, lags + 1)
    pairs = np.array([np.count_nonzero(seen[k:] & seen[:-k]) for k in shifts])
    products = np.array([z[k:] @ z[:-k] for k in shifts])
    return products / np.maximum(pairs, 1) / (z @ z / max(seen.sum(), 1) or 1.0), pairs


def _chi_square_above(value: float, freedom: int) -> float:
    """The upper tail, by Wilson and Hilferty's cube root: good to 0.002, and it spares importing SciPy."""
    spread = 2 / (9 * freedom)
    return 0.5 * math.erfc(((value / freedom) ** (1 / 3) - 1 + spread) / math.sqrt(2 * spread))


def diagnose(residuals: np.ndarray, fitted: int = 0) -> Diagnostics:
    """`residuals` is (rows, sensors) with NaN for none; `fitted` values were learnt from them."""
    z = residuals[np.isfinite(residuals)]
    if len(z) < FEWEST:
        return Diagnostics(len(z), math.nan, math.nan, math.nan, 0, math.nan, 0)
    lags = int(np.clip(len(residuals) // 5, 1, 24))
    correlation, pairs = autocorrelation(residuals, lags)
    evidence, above = pairs * correlation**2, _chi_square_above(float(z @ z), len(z))
    white_p = _chi_square_above(float(evidence.sum()), max(int(np.count_nonzero(pairs)) - max(fitted - 1, 0), 2))
    worst, size = int(evidence.argmax()), math.sqrt(z @ z / len(z))
    return Diagnostics(
        len(z),
        size,
        2 * min(above, 1 - above),
        white_p,
        worst + 1,
        float(correlation[worst]),
        int((np.abs(z) > 4).sum()),
    )
