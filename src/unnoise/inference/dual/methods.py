"""The methods that learn as they filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from unnoise.models.parameters import checked_count
from unnoise.series import as_floats


@dataclass(frozen=True, kw_only=True)
class Online:
    """What is learnt: free variances, and the entries of `params` marked `Free`, or all of them if none is.

    Old readings fade by the factor `forgetting` a row; 1 keeps them all. `prior_sd` says how far the first guesses may
    be off: one number, or one for each name in `params`. It defaults to 30% of each guess. With `passes` above 1 the
    series is run again, each time from the values last reached; `fit` and `smooth` default to 3 and the others to 1.
    """

    forgetting: float = 0.9995
    prior_sd: Any = None
    passes: int | None = None
    family: ClassVar[str] = "dual"
    learns: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.forgetting, Real) or not 0.5 <= self.forgetting <= 1:
            raise ValueError(f"forgetting is {self.forgetting!r}; give a factor from 0.5 to 1, such as 0.999")
        if self.passes is not None:
            object.__setattr__(self, "passes", checked_count(self.passes, "passes"))
        given = self.prior_sd.values() if isinstance(self.prior_sd, Mapping) else [self.prior_sd]
        for sd in (as_floats(value, "prior_sd") for value in given if value is not None):
            if not np.all((sd >= 0) & (sd < np.inf)):
                raise ValueError(f"prior_sd is {self.prior_sd!r}; give finite standard deviations of 0 or more")


@dataclass(frozen=True)
class Dual(Online):
    """The dual extended Kalman filter: one filter for the state and one for the parameters, each using the other.

    A prediction depends on the parameters directly, through the earlier state, and through the gain. `derivatives`
    keeps all three ("full"), the first two ("no_gain") or only the first ("static").

    With `realign`, each change of the parameters also moves the state to where they would have put it. Without, as in
    the original filter, an old error is blamed on them again and again, and they overshoot from a poor first guess.
    """

    derivatives: Literal["full", "no_gain", "static"] = "full"
    realign: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.derivatives not in ("full", "no_gain", "static"):
            raise ValueError(f"derivatives is {self.derivatives!r}; give 'full', 'no_gain' or 'static'")


@dataclass(frozen=True)
class Joint(Online):
    """The joint extended Kalman filter: one filter, whose state holds the parameters too."""
