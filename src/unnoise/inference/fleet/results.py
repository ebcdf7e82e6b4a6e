"""What a fleet gives back: each series' own result, and their fields gathered."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from unnoise.inference.fleet.members import Members
from unnoise.results import Forecast


class FailedSeriesWarning(UserWarning):
    """Some series of a fleet gave no result. The others are whole."""


_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Leave it to the caller to tell of failed series. Unlike a warnings filter, this is safe among threads."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn_of(failures: dict[Any, str], count: int) -> dict[Any, str]:
    """Name the series that failed in a warning, or in an error if none of the `count` is left."""
    shown = "; ".join(f"series {name!r}: {why}" for name, why in islice(failures.items(), 3))
    if len(failures) == count:
        raise NoSeriesLeft(f"no series gave a result. {shown}", failures)
    if failures and not _quiet.get():
        warnings.warn(f"{len(failures)} of {count} series gave no result. {shown}", FailedSeriesWarning, stacklevel=7)
    return failures


def failures_of(members: Members, problems: dict[int, str]) -> dict[Any, str]:
    """The messages by the name of their series instead of its position. Warns of them."""
    return warn_of({members.names[i]: problems[i] for i in sorted(problems)}, len(members))


class NoSeriesLeft(ValueError):
    """Every series of a fleet failed. The arguments are the message and the failures by name."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True, eq=False, repr=False)
class FleetResult:
    """The results of many series. `result[name]` is that of one, and `failures` says why a series has none.

    Every field of the single results can be read here too. One with an entry for each row takes the form of y:
    an array (series, rows, ...), a list, a dict, or the rows of the long table. A number becomes an array
    in the order of `names`. Failed series hold NaN.
    """

    members: Members
    failures: dict[Any, str]
    result_at: Callable[[int], Any]
    gathered: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> Sequence[Any]:
        return self.members.names

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Any]:
        """The names of the series that have a result."""
        return (name for name in self.names if name not in self.failures)

    def items(self) -> Iterator[tuple[Any, Any]]:
        return ((name, self[name]) for name in self)

    def __getitem__(self, name: Any) -> Any:
        position = self.names[name] if isinstance(self.names, range) else self.members.positions[name]
        if self.names[position] in self.failures:
            raise ValueError(f"series {name!r} has no result: {self.failures[self.names[position]]}")
        return self.result_at(position)

    def _results(self) -> dict[int, Any]:
        return {i: self.result_at(i) for i, name in enumerate(self.names) if name not in self.failures}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "gathered" not in vars(self):
            raise AttributeError(name)
        if name not in self.gathered:
            self.gathered[name] = self._gather(name)
        return self.gathered[name]

    def _gather(self, name: str) -> Any:
        results, members = self._results(), self.members
        values = {i: getattr(result, name) for i, result in results.items()}
        first = next(iter(values.values()))
        if isinstance(first, Number | np.generic):
            return _stacked(values, len(members))
        if isinstance(first, dict) and all(value.keys() == first.keys() for value in values.values()):
            return {key: _stacked({i: value[key] for i, value in values.items()}, len(members)) for key in first}
        if name == "state_names" and len(set(values.values())) == 1:
            return first
        if isinstance(first, np.ndarray) and all(np.shape(value)[1:] == first.shape[1:] for value in values.values()):
            if isinstance(next(iter(results.values())), Forecast):
                return _stacked(values, len(members))
            if all(len(value) == members.lengths[i] for i, value in values.items()):
                rows = _blank((members.starts[-1], *first.shape[1:]), first.dtype)
                for i, value in values.items():
                    rows[members.rows(i)] = value
                return members.arranged(rows)
        return members.listed([values.get(i) for i in range(len(members))])

    def to_frame(self) -> Any:
        """One long table: the name of the series, then the columns of its own `to_frame()`."""
        import narwhals as nw

        frames = {i: nw.from_native(result.to_frame(), eager_only=True) for i, result in self._results().items()}
        table = nw.concat(list(frames.values()), how="diagonal")
        if "time" in table.columns and self.members.time_name not in table.columns:
            table = table.rename({"time": self.members.time_name})
        keys = self.members.key_columns(np.repeat(list(frames), [len(frame) for frame in frames.values()]))
        named = [nw.new_series(key, column, backend=table.implementation) for key, column in keys.items()]
        return table.with_columns(*named).select(*keys, *(c for c in table.columns if c not in keys)).to_native()

    def plot(self, name: Any = None) -> Any:
        """Draw one series: by default the first that has a result."""
        name = next(iter(self)) if name is None else name
        figure = self[name].plot()
        figure.suptitle(f"Series {name}, one of {len(self)}", parse_math=False)
        return figure

    def __repr__(self) -> str:
        name, failed = next(iter(self)), f", {len(self.failures)} failed" if self.failures else ""
        return f"{type(self).__name__}({len(self)} series{failed}; {name!r}: {self[name]!r})"


def _blank(shape: tuple[int, ...], kind: np.dtype) -> np.ndarray:
    return np.full(shape, {"f": np.nan, "M": np.datetime64("NaT", "s")}.get(kind.kind, 0), kind)


def _stacked(values: dict[int, Any], count: int) -> np.ndarray:
    known = np.array(list(values.values()))
    whole = _blank((count, *known.shape[1:]), known.dtype)
    whole[list(values)] = known
    return whole
