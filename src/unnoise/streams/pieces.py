"""A few rows of a stream as a series, and the model for just those rows, so that the batch code can serve them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from unnoise.models.components import Autoregression, Regression, Seasonal
from unnoise.models.linear import LinearGaussian
from unnoise.models.structural import Structural
from unnoise.series import Labels, Series
from unnoise.streams.rows import Row
from unnoise.timeline import Timeline

_VECTORS = ("initial_mean", "transition_offset", "observation_offset")
_BETWEEN_ROWS = ("transition", "transition_offset", "process_cov", "control")


class _OffGrid(Timeline):
    """Times that are not whole steps apart, whatever these few happen to be."""

    def counts(self, step: float) -> None:
        return None


def _linear_parts(model: Any) -> list[Any]:
    return list(getattr(model, "modes", [model]))


def _components(model: Any) -> list[Any]:
    return [part for linear in _linear_parts(model) for part in getattr(linear, "components", ())]


def needs_grid(model: Any) -> bool:
    """Whether it has an autoregression that takes other states, or has no form, at times that are off its grid."""
    lags = [
        [value for _, value in part.settings[:-1]] for part in _components(model) if isinstance(part, Autoregression)
    ]
    return any(len(coefficients) > 1 or not 0 < cast(float, coefficients[0]) < 1 for coefficients in lags)


def _stacks(model: Any) -> list[str]:
    arrays = {f.name: getattr(model, f.name) for f in fields(model)} if isinstance(model, LinearGaussian) else {}
    return [name for name, array in arrays.items() if array is not None and array.ndim > 2 - (name in _VECTORS)]


@dataclass(frozen=True)
class Pieces:
    """`model` is linear or switching, and settled."""

    model: Any
    irregular: bool

    @classmethod
    def settle(cls, model: Any, first: Row, irregular: bool) -> "Pieces":
        """Make the choices that the batch path makes from the spacing of a whole series."""
        unsettled = cls(model, irregular)
        settled = model.settled(unsettled.series([first, first._replace(gap=first.step or 1.0)]))
        if unsettled.awaits_step and first.step is None and isinstance(first.stamp, np.datetime64):
            raise ValueError(
                "the model's seasons and lags count in usual gaps, which a stream cannot know beforehand; "
                "give OnlineFilter(model, step=...) with that duration, or a model from fit()"
            )
        return cls(settled, irregular)

    @property
    def awaits_step(self) -> bool:
        """Whether the model has yet to be told the usual gap."""
        return any(
            (isinstance(part, Seasonal) and part.alternates is None) or getattr(part, "step", 1.0) is None
            for part in _components(self.model)
        )

    @property
    def timed(self) -> bool:
        """Whether the model can take gaps of any length, or has a step of its own for each row."""
        linear = [part for part in _linear_parts(self.model) if isinstance(part, LinearGaussian)]
        return all(set(_stacks(part)) & set(_BETWEEN_ROWS) for part in linear)

    @property
    def by_row(self) -> bool:
        """Whether the model holds something for each row."""
        stacked = any(map(_stacks, _linear_parts(self.model)))
        return stacked or any(isinstance(part, Regression) for part in _components(self.model))

    @property
    def grids(self) -> list[float]:
        """The steps of which gaps must be whole multiples, because the model's states differ otherwise."""
        parts = [] if self.irregular else _components(self.model)
        lags = [part.step for part in parts if isinstance(part, Autoregression) and part.order > 1]
        halves = [part.period / (2 * (part.harmonics or 1)) for part in parts if getattr(part, "alternates", False)]
        return [step for step in lags + halves if step]

    def series(self, rows: Sequence[Row], with_inputs: bool = True) -> Series:
        gaps, m = [row.gap for row in rows[1:] or rows], len(rows[0].y)
        uneven = None if len(set(gaps)) == 1 else np.cumsum([0.0, *gaps])
        stamps = None if rows[0].stamp is None else np.array([row.stamp for row in rows])
        timeline = (_OffGrid if self.irregular else Timeline)(len(rows), stamps, uneven, gaps[0])
        bars = None
        if any(row.error_var is not None for row in rows):
            bars = np.array([np.zeros(m) if row.error_var is None else row.error_var for row in rows])
        inputs = np.array([row.inputs for row in rows]) if with_inputs and rows[0].inputs is not None else None
        labels = Labels(("y",) if rows[-1].flat else tuple(f"y{k}" for k in range(m)), rows[-1].flat)
        return Series(np.array([row.y for row in rows]), timeline, labels, None, bars, inputs)

    def cut(self, rows: Sequence[Row]) -> tuple[Any, Series]:
        """The model and the series for neighbouring rows. The inputs of a sum of components are its regressors."""
        model, regressing = self.model, any(isinstance(part, Regression) for part in _components(self.model))
        if self.by_row:
            parts = [_cut(part, rows) for part in _linear_parts(model)]
            model = replace(model, modes=parts) if hasattr(model, "modes") else parts[0]
        return model, self.series(rows, not regressing)


def _cut(model: Any, rows: Sequence[Row]) -> Any:
    first, stop = rows[0].number, rows[-1].number + 1

    def part_of(stack: np.ndarray, name: str, end: int, advice: str = "") -> np.ndarray:
        if len(stack) < end:
            raise ValueError(f"{name} covers {len(stack)} rows, and this is row {stop - 1} of the stream{advice}")
        return stack[first : max(end, first + 1)]

    if not isinstance(model, Structural):
        return replace(model, **{n: part_of(getattr(model, n), n, stop - (n in _BETWEEN_ROWS)) for n in _stacks(model)})
    given, advice = rows[0].inputs is not None, "; give each row's regressors as inputs="
    parts = [
        replace(part, columns=part.columns[:0] if given else part_of(part.columns, "X of regression()", stop, advice))
        if isinstance(part, Regression)
        else part
        for part in model.components
    ]
    model = replace(model, components=tuple(parts))
    return model.with_regressors(np.array([row.inputs for row in rows])) if given else model
