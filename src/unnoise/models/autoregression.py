"""A signal that follows from its own recent past, by a linear rule or a small neural network, read in noise.

z[t] = (x[t] - centre) / scale
z[t] = bias + direct . lags + outer . tanh(inner @ lags + offsets) + N(0, (process_sd / scale)^2)
y[t] = x[t] + noise,   lags = (z[t - 1], ..., z[t - order])
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from unnoise.models.matrices import require_finite
from unnoise.models.nonlinear import Nonlinear, NonlinearModel
from unnoise.models.parameters import Free, Unknown, checked_count, checked_sd
from unnoise.models.settings import Settings
from unnoise.series import Series, as_floats

MAX_ORDER = 50
MAX_WEIGHTS = 500
FIRST_SD = 0.3  # of random first weights


def count_weights(order: int, hidden: int, direct: bool) -> int:
    return hidden * (order + 2) + 1 + order * direct


def network(lags: Any, weights: Any, hidden: int) -> Any:
    """The prediction from `lags`, newest first along the last axis.

    `weights` holds the bias, `outer`, `offsets`, the rows of `inner`, and then `direct` if there is one.
    """
    order = lags.shape[-1]
    outer, offsets, inner, direct = np.split(weights[1:], [hidden, 2 * hidden, hidden * (order + 2)])
    value = weights[0]
    if hidden:
        value = value + np.tanh(lags @ inner.reshape(hidden, order).T + offsets) @ outer
    return value + lags @ direct if len(direct) else value


@dataclass(frozen=True, eq=False, repr=False)
class NeuralAutoregression(NonlinearModel):
    """The last `order` values of the signal give the next through `hidden` tanh units; with none, linearly.

    `direct` adds a linear path beside the units. `weights` left out are free, and start at random (from `seed`).
    `centre` and `scale` standardise the signal; left out, they are the mean and sd of the readings. With `noise_ar`
    the noise is that autoregression, and `noise_sd` is the size of what drives it.
    """

    order: int
    hidden: int = 5
    process_sd: Any = None
    noise_sd: Any = None
    noise_ar: Any = ()
    weights: Any = None
    direct: bool = False
    centre: float | None = None
    scale: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        order, hidden = checked_count(self.order, "order"), checked_count(self.hidden, "hidden", 0)
        checked = {"order": order, "hidden": hidden, "direct": bool(self.direct or not hidden)}
        count = count_weights(order, hidden, bool(checked["direct"]))
        if order > MAX_ORDER or count > MAX_WEIGHTS:
            raise ValueError(f"order is {order}, with {count} weights; the most are {MAX_ORDER} and {MAX_WEIGHTS}")
        checked |= {name: checked_sd(getattr(self, name), name) for name in ("process_sd", "noise_sd")}  # type: ignore[misc]
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "noise_ar", tuple(np.ravel(np.array(self.noise_ar, object))))
        Settings(None, self.noise_ar).require_stationary_noise()
        if self.weights is not None:
            weights = as_floats(self.weights, "weights").copy()
            if weights.shape != (count,):
                raise ValueError(f"weights has shape {weights.shape}; this network has {count}")
            require_finite(weights, "weights")
            weights.flags.writeable = False
            object.__setattr__(self, "weights", weights)
        if not (np.isfinite(self.centre or 0.0) and (self.scale is None or 0 < self.scale < np.inf)):
            raise ValueError(f"centre is {self.centre} and scale {self.scale}; give finite numbers, scale above 0")

    @property
    def title(self) -> str:
        kind = f"a network of {self.hidden} units on" if self.hidden else "a linear rule on"
        return f"{kind} the last {self.order} values" if self.order > 1 else f"{kind} the last value"

    def __repr__(self) -> str:
        levels = [(name, getattr(self, name)) for name in ("process_sd", "noise_sd")]
        known = "".join(f", {name}={value:.4g}" for name, value in levels if not isinstance(value, Free))
        free = f", free: {', '.join(self.free)}" if self.free else ""
        return f"NeuralAutoregression(order={self.order}, hidden={self.hidden}{known}{free})"

    @property
    def n_sensors(self) -> int:
        return 1

    @property
    def free(self) -> tuple[str, ...]:
        levels = [name for name in ("process_sd", "noise_sd") if isinstance(getattr(self, name), Free)]
        return (*["weights"] * (self.weights is None), *Settings(None, self.noise_ar).free, *levels)

    def unknowns(self, series: Series) -> list[Unknown]:
        return self.general(series).unknowns(series)

    def with_values(self, values: np.ndarray) -> Self:
        return self.updated(self.general().with_values(values))

    def settled(self, series: Series) -> Self:
        """The model with `centre` and `scale` taken from the readings, if it leaves them and its weights out."""
        seen = series.y[series.y == series.y]
        if self.weights is not None or None not in (self.centre, self.scale) or not seen.size:
            return self
        centre = float(seen.mean()) if self.centre is None else self.centre
        return replace(self, centre=centre, scale=self.scale or float(seen.std() or abs(centre) or 1.0))

    def first_weights(self, draw: int = 0) -> np.ndarray:
        count = count_weights(self.order, self.hidden, self.direct)
        return np.random.default_rng([self.seed, draw]).normal(0, FIRST_SD, count) if self.hidden else np.zeros(count)

    def general(self, series: Series | None = None) -> Nonlinear:
        return (self if series is None else self.settled(series))._general

    @cached_property
    def _general(self) -> Nonlinear:
        order, hidden, centre, scale = self.order, self.hidden, self.centre or 0.0, self.scale or 1.0

        def transition(x: np.ndarray, params: dict[str, np.ndarray]) -> np.ndarray:
            newest = centre + scale * network((x - centre) * (1 / scale), params["weights"], hidden)
            return np.array([newest, *x[:-1]])

        def variance(name: str) -> Any:
            level = getattr(self, name)
            return Free((level.start or 0.5 * scale) ** 2, name[:-2] + "var") if isinstance(level, Free) else level**2

        Q = np.zeros((order, order), object)
        Q[0, 0] = variance("process_sd")
        return Nonlinear(
            transition,
            lambda x: x[:1],
            Q,
            [[variance("noise_sd")]],
            np.full(order, centre),
            np.eye(order) * scale**2,
            params={"weights": [Free(w) for w in self.first_weights()] if self.weights is None else self.weights},
            noise_ar=self.noise_ar,
            state_names=["signal", *(f"lag{k}" for k in range(1, order))],
        )

    def updated(self, general: Nonlinear) -> Self:
        return replace(
            self,
            weights=general.params["weights"],
            noise_ar=general.noise_ar,
            process_sd=np.sqrt(general.process_cov[0, 0]),
            noise_sd=np.sqrt(general.observation_cov[0, 0]),
        )
