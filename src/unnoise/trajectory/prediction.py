"""A fit's values at chosen points."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.series import Labels


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Arrays with one row for each point, and columns if y had them. As an array it is its `mean`."""

    mean: np.ndarray
    sd: np.ndarray  # with learnt noise, the scale of Student's t
    factor: np.ndarray  # the band is mean +- factor * sd
    band: str
    level: float
    times: np.ndarray | None
    labels: Labels = field(kw_only=True)

    @property
    def lower(self) -> np.ndarray:
        return self.mean - self.factor * self.sd

    @property
    def upper(self) -> np.ndarray:
        return self.mean + self.factor * self.sd

    @property
    def interval(self) -> np.ndarray:
        return np.stack([self.lower, self.upper], axis=-1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.mean, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, index: Any) -> Any:
        return self.mean[index]

    def __float__(self) -> float:
        return float(self.mean.item())

    def columns(self) -> dict[str, np.ndarray]:
        """For each column v: v_estimate, v_sd, v_lower and v_upper."""
        return self.labels.columns({"_estimate": self.mean, "_sd": self.sd, "_lower": self.lower, "_upper": self.upper})

    def to_frame(self) -> Any:
        return self.labels.frame(({} if self.times is None else {"time": self.times}) | self.columns())

    def plot(self) -> Any:
        from unnoise.report.trajectory import plot_prediction

        return plot_prediction(self)

    def __repr__(self) -> str:
        mean, sd = (np.array2string(np.asarray(a), precision=6, threshold=8) for a in (self.mean, self.sd))
        return f"Prediction(mean {mean}; sd {sd}; {self.level:.0%} {self.band} band)"
