"""What a stream believes after one reading."""

import math
from collections.abc import Callable, Mapping
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from unnoise.results import Z95
from unnoise.series import Labels

_number_at = Struct("d").unpack_from
_BY_SENSOR = ("signal", "signal_sd", "noise_var", "outlier")


class Form(NamedTuple):
    """How to read a run of float64 bytes: the start, size and shape of each field."""

    fields: dict[str, tuple[int, int, tuple[int, ...]]]
    state_names: tuple[str, ...]
    param_names: tuple[str, ...] = ()
    readers: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {}  # for fields that are worked out from their bytes


class Reporter:
    """Makes updates from arrays that a driver fills anew for each row. The first axis of each is left out."""

    def __init__(self, state_names: tuple[str, ...], param_names: tuple[str, ...] = (), **readers: Any) -> None:
        self._about, self._forms = (state_names, param_names, readers), dict[bool, Form]()

    def update(self, fields: Mapping[str, Any], flat: bool, time: Any) -> "Update":
        """`fields` are contiguous float64 arrays, or memoryviews, of the same shapes at every row.

        `flat` makes numbers of the sensors' fields.
        """
        if flat not in self._forms:
            places, start = {}, 0
            for name, array in zip(fields, map(np.asarray, fields.values()), strict=True):
                shape = () if flat and name in _BY_SENSOR else array.shape[1:]
                places[name], start = (start, array[0].size, shape), start + array.size
            self._forms[flat] = Form(places, *self._about)
        update = Update()
        update._data, update._form, update._time = b"".join(fields.values()), self._forms[flat], time
        return update


class Update:
    """One row of an Estimate. `signal` and `signal_sd` are numbers if the reading was one.

    With `Robust()` it also has `outlier`, `jump` and `change`, which is true at the row that confirms a jump; for a
    switching model `mode_probability`, `recent_change` and `noise_var`; with `Dual()` or `Joint()` the dict `params`.
    Fields are unpacked only when they are read.
    """

    __slots__ = ("_data", "_form", "_time")
    _data: bytes
    _form: Form
    _time: Any

    def _field(self, name: str) -> Any:
        start, size, shape = self._form.fields[name]
        if not (reader := self._form.readers.get(name)) and not shape:
            return _number_at(self._data, 8 * start)[0]
        values = np.frombuffer(self._data, float, size, 8 * start)
        values = reader(values) if reader else values
        return values if len(shape) == 1 else values.reshape(shape) if shape else values.item()

    @property
    def mean(self) -> np.ndarray:
        start, size, _ = self._form.fields["mean"]
        return np.frombuffer(self._data, float, size, 8 * start)

    @property
    def cov(self) -> np.ndarray:
        return self._field("cov")

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.cov))

    @property
    def signal(self) -> Any:
        return self._field("signal")

    @property
    def signal_sd(self) -> Any:
        return self._field("signal_sd")

    @property
    def lower(self) -> Any:
        """The lower edge of the 95% band of the signal."""
        return self.signal - Z95 * self.signal_sd

    @property
    def upper(self) -> Any:
        return self.signal + Z95 * self.signal_sd

    @property
    def loglik(self) -> float:
        """Of all readings so far. It is NaN with `Robust()`, where it depends on later ones."""
        return self._field("loglik") if "loglik" in self._form.fields else math.nan

    @property
    def time(self) -> Any:
        """That of the newest reading, or None in a stream without times."""
        return self._time

    @property
    def state_names(self) -> tuple[str, ...]:
        return self._form.state_names

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._form.fields:
            raise AttributeError(f"this update has no {name!r}")
        value = self._field(name)
        return dict(zip(self._form.param_names, value.tolist(), strict=True)) if name == "params" else value

    def to_frame(self) -> Any:
        """One row: each state and its sd."""
        columns = {} if self.time is None else {"time": np.array([self.time])}
        for name, mean, sd in zip(self.state_names, self.mean[:, None], self.sd[:, None], strict=True):
            columns |= {name: mean, f"{name}_sd": sd}
        return Labels().frame(columns)

    def __repr__(self) -> str:
        states = (
            f"{n}={mean:.6g} +- {sd:.2g}" for n, mean, sd in zip(self.state_names, self.mean, self.sd, strict=True)
        )
        return f"Update({', '.join(states)}{'' if self.time is None else f'; at {self.time}'})"


class WidenedUpdate(Update):
    """An update whose variances are its mean squared errors, going by the weighted updates of a fit's rivals."""

    __slots__ = ("_others",)

    def __init__(self, update: Update, others: list[tuple[float, Update]]) -> None:
        self._data, self._form, self._time, self._others = update._data, update._form, update._time, others

    @property
    def cov(self) -> np.ndarray:
        alike = [(w, one.cov, one.mean - self.mean) for w, one in self._others if one.state_names == self.state_names]
        with np.errstate(invalid="ignore"):  # infinite covariances of either sign
            squares = sum(weight * (cov + np.outer(shift, shift)) for weight, cov, shift in alike)
        return np.asarray(squares / sum(weight for weight, *_ in alike)) if alike else self._field("cov")

    @property
    def signal_sd(self) -> Any:
        signal, squares, total = self.signal, 0.0, 0.0
        for weight, other in self._others:
            squares, total = squares + weight * (other.signal_sd**2 + (other.signal - signal) ** 2), total + weight
        return (squares / total) ** 0.5
