"""The ways to linearise a nonlinear model. On a linear one each is the Kalman filter."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from unnoise.models.nonlinear import NonlinearModel
from unnoise.models.parameters import checked_count


@dataclass(frozen=True)
class Extended:
    """Linearise by the exact tangent at the estimate: the extended Kalman filter, and the default.

    With `iterations` above 1, each row's sensors are linearised again at the updated estimate until it settles,
    at most so many times: the iterated filter, for sensors much sharper than the prediction.
    """

    iterations: int = 1
    family: ClassVar[str] = "nonlinear"
    takes_rivals: ClassVar[tuple[str, ...]] = NonlinearModel.takes_rivals

    def __post_init__(self) -> None:
        object.__setattr__(self, "iterations", checked_count(self.iterations, "iterations"))

    def rule(self, n: int) -> tuple[float, float, int]:
        """The spread of the sigma points in standard deviations, the extra weight of the centre, and the iterations."""
        return 0.0, 0.0, self.iterations


@dataclass(frozen=True)
class Unscented:
    """Linearise by regression on 2n + 1 sigma points, `alpha * sqrt(n + kappa)` standard deviations out.

    The weights are those of van der Merwe's scaled transform; `beta` = 2 suits a Gaussian.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0
    family: ClassVar[str] = "nonlinear"
    takes_rivals: ClassVar[tuple[str, ...]] = NonlinearModel.takes_rivals

    def __post_init__(self) -> None:
        for name in ("alpha", "beta", "kappa"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value) or (name == "alpha" and float(value) <= 0):
                raise ValueError(f"{name} is {value!r}; give a finite number{' above 0' * (name == 'alpha')}")

    def rule(self, n: int) -> tuple[float, float, int]:
        if n + self.kappa <= 0 or self.alpha**2 * self.kappa + n * self.beta < 0:
            raise ValueError(
                f"kappa is {self.kappa}, which with {n} states and beta {self.beta} can make a variance negative; "
                "raise kappa or beta"
            )
        return float(self.alpha * math.sqrt(n + self.kappa)), float(self.beta - self.alpha**2), 1
