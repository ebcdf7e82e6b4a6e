"""A model given by plain NumPy functions.

x[t + 1] = transition(x[t]) + N(0, process_cov)
y[t]     = observation(x[t]) + N(0, observation_cov)
x[0]     ~ N(initial_mean, initial_cov), before y[0] is seen
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from unnoise.models.base import Model
from unnoise.models.equations import Equations
from unnoise.models.linear import LinearGaussian
from unnoise.models.matrices import require_finite, split_free
from unnoise.models.parameters import Free, Unknown
from unnoise.models.settings import Settings
from unnoise.models.symbolic.functions import Signature, signature_of
from unnoise.series import Series

MAX_STATES = 200


class NonlinearModel(Model):
    """A model that the extended, unscented, dual and joint filters serve."""

    family = "nonlinear"
    takes_rivals = ("filter", "smooth", "forecast")  # these verbs allow for a fit's doubt themselves, minding angles

    @abstractmethod
    def general(self, series: Series | None = None) -> "Nonlinear":
        """The same model as functions, with any first guesses taken from `series`."""

    @abstractmethod
    def updated(self, general: "Nonlinear") -> Self:
        """This model with the values of `general`, which came from it."""


@dataclass(frozen=True, eq=False, repr=False)
class Nonlinear(NonlinearModel):
    """A model whose functions unnoise differentiates exactly and compiles.

    Each function takes the state first and then, by name and only if it wants them, `params`, `u` (a row of the
    verb's `inputs=`; row t drives the step to row t + 1) and `dt` (the gap to the next row).

    Give `derivative` in place of `transition` for dx/dt: it is integrated over each gap, and `process_cov` is then
    the covariance gained in unit time. Either covariance may be a function of any of `x`, `params`, `u` and `dt`.
    One left out is diagonal and free, and `Free()` may stand in any entry.

    `params` is a number, an array or a dict of either, with `Free(start)` for what is to be learnt. `dt` is the gap
    between rows where a verb is given no times. `state_angles` and `observation_angles` list the entries that are
    angles in radians. With `noise_ar`, each sensor's noise is the autoregression with those coefficients, and
    `observation_cov` is the covariance of what drives it.
    """

    transition: Any = None
    observation: Any = None
    process_cov: Any = None
    observation_cov: Any = None
    initial_mean: Any = None
    initial_cov: Any = None
    _: KW_ONLY
    derivative: Callable[..., Any] | None = None
    params: Any = None
    dt: float | None = None
    state_angles: Any = ()
    observation_angles: Any = ()
    noise_ar: Any = ()
    state_names: Any = None

    def __post_init__(self) -> None:
        def keep(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        if (self.transition is None) == (self.derivative is None):
            raise ValueError("give either transition= (the next state) or derivative= (its rate of change)")
        if self.initial_mean is None:
            raise ValueError("initial_mean is missing; give a first guess of the state, at which to linearise")
        mean, free = split_free(self.initial_mean, "initial_mean")
        if free or mean.ndim > 1 or not 1 <= mean.size <= MAX_STATES:
            raise ValueError(f"initial_mean has shape {mean.shape}; give a vector of 1 to {MAX_STATES} numbers")
        require_finite(mean, "initial_mean")
        keep("initial_mean", np.atleast_1d(mean))
        if self.dt is not None and not (isinstance(self.dt, Real) and 0 < self.dt < np.inf):
            raise ValueError(f"dt is {self.dt!r}; give the time between rows, above 0")
        if isinstance(self.params, Mapping):
            keep("params", MappingProxyType(dict(self.params)))
        keep("noise_ar", tuple(np.ravel(np.array(self.noise_ar, object))))
        if self.noise_ar and (self.derivative or callable(self.observation_cov)):
            raise ValueError("noise_ar counts in rows; it needs transition= and a fixed observation_cov")
        self.settings.require_stationary_noise()
        n = self.n_states
        keep("state_names", tuple(f"x{i}" for i in range(n)) if self.state_names is None else tuple(self.state_names))
        if len(set(self.state_names)) != n or len(self.state_names) != n:
            raise ValueError(f"state_names is {self.state_names}; give {n} different names, one for each state")
        for name in ("process_cov", "observation_cov", "initial_mean", "initial_cov"):
            if not callable(getattr(self, name)):
                keep(name, getattr(self.noise, name))
        for name, count in (("state_angles", n), ("observation_angles", self.n_sensors)):
            places = np.ravel(getattr(self, name))
            if places.size and (places.dtype.kind not in "iu" or places.min() < -count or places.max() >= count):
                raise ValueError(
                    f"{name} is {places.tolist()}; list the positions of the angles, from 0 to {count - 1}"
                )
            keep(name, tuple(sorted({int(place) % count for place in places})))

    def __repr__(self) -> str:
        free = f", free: {', '.join(self.free)}" if self.free else ""
        return f"Nonlinear({self.n_states} states, {self.n_sensors} sensors{free})"

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code stays behind when the model goes to another process."""
        state = {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}
        return state | ({"params": dict(self.params)} if isinstance(self.params, Mapping) else {})

    @property
    def n_states(self) -> int:
        return len(self.initial_mean)

    @cached_property
    def n_sensors(self) -> int:
        if not (
            self.observation_cov is None or isinstance(self.observation_cov, Free) or callable(self.observation_cov)
        ):
            return len(np.atleast_2d(split_free(self.observation_cov, "observation_cov")[0]).T)
        signature = self.signatures["observation"]
        named = {
            "x": self.initial_mean.copy(),
            "dt": self.usual_gap,
            "params": self.settings.unpack(self.settings.start),
        }
        if "u" in signature.takes:
            raise ValueError(
                "observation takes u, so the number of sensors cannot be found by calling it; "
                "give observation_cov as a matrix, with Free() for unknown variances"
            )
        with np.errstate(all="ignore"):
            return len(signature.evaluate(self.observation, named))

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        """What each of the model's functions takes, by the name of its field."""
        roles = ["derivative" if self.derivative else "transition", "observation"]
        found = {role: signature_of(getattr(self, role), role) for role in roles}
        for role in ("process_cov", "observation_cov"):
            if callable(getattr(self, role)):
                found[role] = signature_of(getattr(self, role), role, state_first=False)
        for role, signature in found.items():
            if self.params is None and signature.needs("params"):
                raise ValueError(f"{role} takes params, but the model has none; give params=")
        if self.params is not None and not any("params" in signature.takes for signature in found.values()):
            raise ValueError("params is given, but no function has an argument named params")
        return found

    @cached_property
    def usual_gap(self) -> float:
        """The gap between rows that have no times: `dt`, or else a function's default for it, or else 1."""
        defaults = [signature.defaults.get("dt") for signature in self.signatures.values()]
        return float(next(gap for gap in (self.dt, *defaults, 1.0) if gap is not None))

    @cached_property
    def timed(self) -> bool:
        """Whether the step depends on the gap between rows."""
        moving = [signature for role, signature in self.signatures.items() if not role.startswith("observation")]
        return not self.noise_ar and (bool(self.derivative) or any("dt" in signature.takes for signature in moving))

    @cached_property
    def settings(self) -> Settings:
        return Settings(self.params, self.noise_ar)

    @cached_property
    def noise(self) -> LinearGaussian:
        """A linear model with the same covariances and prior, which checks them and describes their free entries."""
        n, m = self.n_states, self.n_sensors
        pairs = ((self.process_cov, n), (self.observation_cov, m))
        Q, R = (np.zeros((size, size)) if callable(cov) else cov for cov, size in pairs)
        noise = LinearGaussian(np.eye(n), np.zeros((m, n)), Q, R, self.initial_mean, self.initial_cov)
        if noise.process_cov.ndim + noise.observation_cov.ndim > 4:
            raise ValueError("process_cov and observation_cov cannot be stacks here; give a function of u or dt")
        return noise

    def equations(self, n_inputs: int = 0) -> Equations:
        """The recorded functions, for rows of `inputs=` with so many columns."""
        known: dict[int, Equations] = vars(self).setdefault("_equations", {})
        if n_inputs not in known or known[n_inputs].have_changed():
            known[n_inputs] = Equations(self, n_inputs)
        return known[n_inputs]

    def general(self, series: Series | None = None) -> "Nonlinear":
        return self

    def updated(self, general: Any) -> Any:
        return general

    @cached_property
    def free(self) -> tuple[str, ...]:
        return self.settings.free + self.noise.free

    def unknowns(self, series: Series) -> list[Unknown]:
        if not self.noise.free:
            return self.settings.unknowns()
        F, H, gap = self.equations(0 if series.inputs is None else series.inputs.shape[1]).first_slopes(series)
        y = series.y.copy()
        for k in self.observation_angles:
            seen = y[:, k] == y[:, k]
            y[seen, k] = np.unwrap(y[seen, k])
        noise = replace(self.noise, transition=F, observation=H).unknowns(replace(series, y=y))
        rates = [u.kind == "sd" and bool(self.derivative) and u.name.startswith("process") for u in noise]
        return self.settings.unknowns() + [
            u._replace(scale=u.scale / np.sqrt(gap)) if rate else u for u, rate in zip(noise, rates, strict=True)
        ]

    def named(self, values: np.ndarray) -> dict[str, float]:
        count = len(self.settings.free)
        own = dict(zip(self.settings.free, values[:count].tolist(), strict=True))
        return own | (self.noise.named(values[count:]) if self.noise.free else {})

    def constants(self, values: np.ndarray) -> np.ndarray:
        """What compiled code is given: every entry of params and noise_ar, then the free entries of the covariances."""
        count, named = len(self.settings.free), list(self.named(values).values())
        settings = self.settings.start.copy()
        settings[self.settings.free_places] = named[:count]
        return np.concatenate([settings, named[count:]])

    def with_constants(self, constants: np.ndarray) -> Self:
        """The inverse of `constants`."""
        count = len(self.settings.start)
        filled = {"params": self.settings.unpack(constants[:count].copy()), "noise_ar": self.settings.colour(constants)}
        for role, cov in self.covariances(constants[count:]).items():
            filled[role] = cov.astype(np.float64)
        return replace(self, **filled)

    def with_values(self, values: np.ndarray) -> Self:
        return self.with_constants(self.constants(values))

    def covariances(self, entries: np.ndarray) -> dict[str, np.ndarray]:
        """The covariances that are matrices, with their free entries taken from `entries`, which may be symbols."""
        found = {}
        for role in ("process_cov", "observation_cov"):
            if not callable(getattr(self, role)):
                found[role] = cov = getattr(self, role).astype(object)
                for (i, j), free in split_free(cov, role)[1].items():
                    if i <= j:
                        cov[i, j] = cov[j, i] = entries[self.noise.free.index(free.name or f"{role}{[i, j]}")]
        return found
