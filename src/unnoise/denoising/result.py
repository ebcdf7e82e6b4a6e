"""What `denoise` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.results import Z95
from unnoise.series import Series


@dataclass(frozen=True, eq=False, repr=False)
class Denoised:
    """Arrays shaped like y. `model` is a NeuralAutoregression that any verb takes, or one for each column of y."""

    mean: np.ndarray
    sd: np.ndarray
    prediction: np.ndarray  # of each row from the rows before it; NaN up to the first reading
    outlier: np.ndarray  # a wild reading, which was set aside
    model: Any
    jump: np.ndarray = field(kw_only=True)  # the signal jumped since the reading before
    series: Series = field(kw_only=True)

    @property
    def lower(self) -> np.ndarray:
        """The lower edge of the 95% band of the clean signal."""
        return self.mean - Z95 * self.sd

    @property
    def upper(self) -> np.ndarray:
        return self.mean + Z95 * self.sd

    @property
    def models(self) -> tuple[Any, ...]:
        return self.model if isinstance(self.model, tuple) else (self.model,)

    @property
    def noise_sd(self) -> Any:
        """The size of the noise that was removed: a number, or one for each column."""
        return np.array([model.noise_sd for model in self.model]) if self.mean.ndim > 1 else self.model.noise_sd

    def columns(self) -> dict[str, np.ndarray]:
        """For each column v: v, v_estimate, v_sd, v_lower, v_upper, v_prediction, v_outlier and v_jump."""
        parts = {"": self.series.restored(self.series.y), "_estimate": self.mean, "_sd": self.sd}
        parts |= {"_lower": self.lower, "_upper": self.upper, "_prediction": self.prediction}
        parts |= {"_outlier": self.outlier, "_jump": self.jump}
        return self.series.labels.columns(parts)

    def to_frame(self) -> Any:
        """`columns()` as a data frame of the kind that came in, with its index, and the times if any were given."""
        return self.series.frame(self.columns())

    def summary(self) -> str:
        """What was learnt, in plain words."""
        lines, readings = [], self.series.y.T.copy()
        parts = self.prediction, self.outlier, self.jump
        predictions, wild, jumps = (self.series.sorted(v).reshape(len(v), -1).T for v in parts)
        readings[wild] = np.nan
        for name, model, y, prediction, jump in zip(
            self.series.labels.names, self.models, readings, predictions, jumps, strict=True
        ):
            if not model.process_sd:
                lines.append(
                    f"No pattern was found in {name}: {'since its last jump ' * int(jump.any())}"
                    f"it is {model.centre:.6g} plus noise of sd {model.noise_sd:.3g}."
                )
                continue
            later = slice(np.flatnonzero(y == y)[np.count_nonzero(y == y) // 2], None)
            miss, spread = np.nanmean((y - prediction)[later] ** 2) ** 0.5, np.nanstd(y[later])
            lines += [
                f"{name} is best predicted by {model.title}. Its noise has sd {model.noise_sd:.3g}.",
                f"Over the second half, one-step predictions miss by {miss:.3g} (root mean square); "
                f"the readings there have sd {spread:.3g}.",
            ]
        if wild.any():
            lines.append(f"Wild readings set aside: {np.count_nonzero(wild)}.")
        if self.jump.any():
            lines.append(f"Jumps followed: {np.count_nonzero(self.jump)}.")
        return "\n".join(lines)

    def plot(self) -> Any:
        """Draw the readings, the clean signal and its 95% band; return the Matplotlib figure."""
        from unnoise.report.denoise import plot_denoised

        return plot_denoised(self)

    def __repr__(self) -> str:
        named = zip(self.series.labels.names, self.models, strict=True)
        return f"Denoised({len(self.mean)} rows; {'; '.join(f'{name}: {model!r}' for name, model in named)})"
