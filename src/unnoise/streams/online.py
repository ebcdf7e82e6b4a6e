"""A filter that takes readings one at a time."""

import math
import struct
from collections import deque
from collections.abc import Mapping
from dataclasses import fields
from itertools import islice, pairwise
from typing import Any, cast

import numpy as np

from unnoise.inference.doubt import Rival, widened
from unnoise.inference.learnt import Fit
from unnoise.inference.verbs import as_model, only_forecasts, require_known, require_method
from unnoise.models.parameters import checked_count
from unnoise.results import Estimate
from unnoise.series import MAX_MAGNITUDE, as_table
from unnoise.streams import files
from unnoise.streams.driver import Driver, Entry, Setup, State, driver_for, rows_of
from unnoise.streams.encoding import decode, encode
from unnoise.streams.linear import LinearDriver, RowSystems
from unnoise.streams.rows import (
    MAX_SKIPPED,
    SECOND,
    Row,
    checked_row,
    checked_stamp,
    checked_step,
    gaps_after,
    pack_row,
    placed,
    require_alike,
    skipped_rows,
    unpack_row,
)
from unnoise.streams.update import Update, WidenedUpdate

MAX_LAG = 100_000
_NUMBERS = frozenset({float, int, np.float64, np.int64})
_ARRAY, _FLOAT = np.ndarray, np.dtype(np.float64)
_NOT_NUMBERS = (TypeError, ValueError, OverflowError, struct.error)
_NO_RUN = np.empty((0, 4))


class OnlineFilter:
    """Filter readings as they arrive, in constant memory, with the results of `filter` on them all.

    Given a fit, its rivals run beside it, so that the bands allow for doubt about the learnt values.
    With `lag`, a reading may arrive up to that many rows late, and `smoothed()` looks back as far. `step` is the
    usual gap between readings, for models that count in it and have not been fitted. `irregular` says that times
    are not whole steps apart, which changes the states of seasons and of autoregressions. `sample` holds some
    readings from which `Dual()` and `Joint()` take their first guesses. One filter serves one thread at a time.
    """

    def __init__(
        self,
        model: Any,
        method: Any = None,
        *,
        lag: int = 0,
        step: Any = None,
        irregular: bool = False,
        sample: Any = None,
    ) -> None:
        given, model, lag = model, as_model(model), checked_count(lag, "lag", 0)
        require_method(method)
        require_known(model, method)
        if model.family == "patterned":
            raise ValueError(only_forecasts(model))
        if lag > MAX_LAG:
            raise ValueError(f"lag is {lag}; the most is {MAX_LAG}")
        sample = None if sample is None else as_table(sample, "sample")[0].copy()
        self._setup = Setup(model, method, lag, checked_step(step), bool(irregular), sample)
        self._driver: Driver | None = None
        self._window: deque[Entry] = deque(maxlen=lag + 2)
        self._count = 0
        # Where a row needs no checks but the kernel's, `update` goes straight to it and leaves `_window` behind.
        self._quick: Any = None
        self._stamp: Any = None
        rivals = given.rivals if isinstance(given, Fit) and not _has_angles(model) else []
        options = {name: getattr(self._setup, name) for name in Setup._fields[1:]}
        self._rivals = [Rival(weight, OnlineFilter(rival, **options)) for weight, rival in rivals]

    @property
    def model(self) -> Any:
        return self._setup.model

    @property
    def count(self) -> int:
        """The number of readings taken in."""
        self._catch_up()
        return self._count

    @property
    def time(self) -> Any:
        """The time of the newest reading, or None."""
        return self._stamp

    def update(self, y: Any, time: Any = None, error_sd: Any = None, inputs: Any = None) -> Update:
        """Take in one reading (NaN for missing entries), and return the estimate at the newest time.

        `inputs` is this row's known inputs, or its regressors. A reading that is refused changes nothing.
        """
        if self._quick is None or error_sd is not None or inputs is not None:
            return self._update_with_care(y, time, error_sd, inputs)
        if (time is not None or self._stamp is not None) and (time := self._moved_to(given := time)) is None:
            return self._update_with_care(y, given, None, None)
        take, put, report, single, form, flat_form = self._quick
        kind = type(y)
        if kind is _ARRAY and y.dtype is _FLOAT and y.ndim == 1:
            kind, y = list, y.tolist()
        try:
            if kind is not list and kind is not tuple:
                failed, form = not single or kind not in _NUMBERS or take(y), flat_form
            elif single:
                (value,) = y
                failed = take(value)
            else:
                put(*y)
                failed = take(0.0)
        except _NOT_NUMBERS:
            failed = True
        if failed:
            return self._update_with_care(y, time, None, None)
        update = Update()
        update._data = report()
        update._form = form
        update._time = self._stamp = time
        return update

    def _moved_to(self, time: Any) -> Any:
        """Make the quick way's next step lead to this time, and return it checked; None if that takes more care."""
        driver: Any = self._driver
        if type(time) in _NUMBERS and type(self._stamp) in _NUMBERS:
            gap = time - self._stamp
        elif time is not None and type(self._stamp) is np.datetime64:
            time = checked_stamp(time)
            gap = float((time - self._stamp) / SECOND) if type(time) is np.datetime64 else math.nan
        else:
            return None
        if gap != driver.gap:
            if not (driver.any_gap and 0 <= gap < math.inf):
                return None
            driver.retime(float(gap))
        return time

    def _catch_up(self) -> None:
        """Bring the window up to the rows that went the quick way."""
        if self._quick is not None:
            driver, row = cast(LinearDriver, self._driver), cast(Row, self._window[-1].row)
            if more := driver.rows - row.number - 1:
                stamp = self._stamp.item() if isinstance(self._stamp, np.number) else self._stamp
                row = row._replace(number=row.number + more, stamp=stamp, y=row.y * np.nan)
                self._count += more
                self._window.append(Entry(row, driver.snapshot()))

    def _update_with_care(self, y: Any, time: Any, error_sd: Any, inputs: Any) -> Update:
        if self._quick is not None:
            self._catch_up()
        row, window = checked_row(y, time, error_sd, inputs), self._window
        if (newest := window[-1].row if window else None) is None:
            self._driver = driver_for(self._setup, placed(row, None, self._setup.step))
            window.clear()
            window.append(Entry(None, self._driver.snapshot()))
        else:
            row = row._replace(y=newest.y * np.nan, flat=newest.flat) if y is None else row
            require_alike(row, newest)
        driver = self._driver
        assert driver is not None
        later = None if newest is None or row.stamp is None or newest.stamp <= row.stamp else self._rows_after(row)
        try:
            if later:
                update = self._fold_in(driver, row, later)
            else:
                row, update = self._advance(newest, row)
                window.append(Entry(row, driver.snapshot()))
                self._stamp = row.stamp
        except BaseException:
            driver.restore(window[-1].snapshot)
            self._quick = None
            raise
        self._count += 1
        if not self._setup.lag and type(driver) is LinearDriver:
            self._resume()
        return self._beside_rivals(update, y, time, error_sd, inputs) if self._rivals else update

    def _beside_rivals(self, update: Update, *reading: Any) -> Update:
        """Give the reading to the filters of a fit's rivals too. One that cannot take it is dropped."""
        others = []
        for rival in self._rivals:
            try:
                others.append((rival.weight, rival.model.update(*reading)))
            except ValueError:
                self._rivals = [other for other in self._rivals if other is not rival]
        return WidenedUpdate(update, others) if others else update

    def _fold_in(self, driver: Driver, late: Row, later: list[Row]) -> Update:
        """Go back to the state before a late reading, and take the later rows again."""
        window, updates = self._window, []
        entries = [window[-1 - len(later)]]
        driver.restore(entries[0].snapshot)
        for row in (late, *later):
            row, update = self._advance(entries[-1].row, row)
            entries.append(Entry(row, driver.snapshot()))
            updates.append(update)
        update = driver.folded_in(updates, cast(Row, entries[1].row), driver.state_in(window[-1].snapshot))
        for _ in later:
            window.pop()
        window.extend(entries[1:])
        return update

    def take_run(self, y: np.ndarray, times: np.ndarray | None, error_sd: np.ndarray | None) -> np.ndarray:
        """Take in, at once, as many of these readings of one sensor as need no care, from the first on: perhaps none.

        Returns a row of signal, sd, outlier and change for each. They, and the filter, are as after `update` on each.
        """
        self._catch_up()
        driver, newest, tail = self._driver, self._window[-1].row if self._window else None, self._setup.lag + 1
        if newest is None or not isinstance(driver, RowSystems) or not driver.is_steady(newest) or self._rivals:
            return _NO_RUN
        gaps, bars = gaps_after(newest, times, len(y)), np.zeros(len(y)) if error_sd is None else error_sd
        bars = np.where(y == y, bars, 0.0)
        plain = (gaps < math.inf) & (gaps >= 0 if driver.any_gap else gaps == driver.system_gap)
        plain &= ~(np.abs(y) > MAX_MAGNITUDE) & (bars >= 0) & (bars <= MAX_MAGNITUDE)
        if (count := len(y) if plain.all() else int(plain.argmin())) <= tail:
            return _NO_RUN
        found, entries, error_var = np.empty((count, 4)), [], bars[:count] ** 2
        try:  # the last rows go singly, since the window holds the state after each
            for start, stop in pairwise((0, *range(count - tail, count + 1))):
                rows, t = slice(start, stop), stop - 1
                found[rows] = driver.advance_many(newest.number + 1 + start, y[rows], gaps[rows], error_var[rows])
                stamp = None if times is None else checked_stamp(times[t])
                row = Row(y[t:stop].copy(), True, stamp, None if error_sd is None else error_var[t:stop].copy(), None)
                row = row._replace(number=newest.number + stop, gap=gaps.item(t), step=newest.step)
                entries.append(Entry(row._replace(monthly=newest.monthly), driver.snapshot()))
        except ValueError:
            driver.restore(self._window[-1].snapshot)
            self._quick = None
            return _NO_RUN
        self._window.extend(entries)
        self._count += count
        self._resume()
        return found

    def _rows_after(self, row: Row) -> list[Row]:
        """The rows that a late reading must go before."""
        later: list[Row] = []
        for entry in islice(reversed(self._window), self._setup.lag + 1):
            if entry.row is None or entry.row.stamp <= row.stamp:
                return later[::-1]
            later.append(entry.row)
        lag = self._setup.lag
        raise ValueError(
            f"time is {row.stamp}, and the stream has reached {self._stamp}: this reading is more than lag={lag} "
            f"rows late, and was not used; OnlineFilter(model, lag=N) folds in one that is up to N rows late"
        )

    def _advance(self, before: Row | None, row: Row) -> tuple[Row, Update]:
        driver, row = self._driver, placed(row, before, self._setup.step)
        assert driver is not None
        if before is None or row.stamp is None:
            return row, driver.advance(before, row)
        if driver.assumes_step and abs((row.step or 1.0) - 1) > 1e-3:
            raise ValueError(
                f"the first gap is {row.gap:g}, and the model's seasons and lags count in usual gaps, taken to be 1; "
                "give OnlineFilter(model, step=...), or a model from fit()"
            )
        for grid in driver.grids:
            if abs(row.gap / grid - round(row.gap / grid)) > 1e-3:
                raise ValueError(
                    f"time is {row.stamp}, {row.gap:g} after the reading before, and the model expects whole steps "
                    f"of {grid:g}; for times off that grid give OnlineFilter(model, irregular=True)"
                )
        if not driver.timed:
            steps = row.gap / (row.step or 1.0)
            if not (1 <= round(steps) <= MAX_SKIPPED and abs(steps - round(steps)) <= 1e-3):
                raise ValueError(
                    f"time is {row.stamp}, {row.gap:g} after the reading before, but this model takes the same step "
                    f"between all rows; give times from 1 to {MAX_SKIPPED} whole steps apart (step= sets the step, "
                    "which is otherwise the first gap), or use a model in continuous time, such as local_trend()"
                )
            row = row._replace(number=before.number + round(steps), gap=row.step or 1.0, skipped=round(steps) - 1)
            for blank in skipped_rows(before, row):
                driver.advance(before, blank)
                before = blank
        return row, driver.advance(before, row)

    def _resume(self) -> None:
        """Open the quick way if the next rows can take it."""
        driver, row = self._driver, self._window[-1].row
        assert row is not None
        self._stamp, self._quick = row.stamp, None
        alone = not self._setup.lag and not self._rivals
        if alone and type(driver) is LinearDriver and driver.is_steady(row) and driver.gap == row.gap:
            self._quick = (driver.take, driver.put, driver.report, len(row.y) == 1, *driver.forms)

    def smoothed(self) -> Estimate:
        """The last `lag` + 1 rows given all readings so far, oldest first: row 0 is the fixed-lag estimate."""
        self._catch_up()
        if not self._count or self._driver is None:
            raise ValueError("the filter has seen no reading yet; call update first")
        before, *entries = self._window
        rows: list[Row] = []
        states: list[State] = []
        kept = []
        for row, snapshot in entries:
            assert row is not None
            rows += [*(skipped_rows(rows[-1], row) if rows else ()), row]
            states += [self._driver.state_in(snapshot)] * (len(rows) - len(states))
            kept.append(len(rows) - 1)
        return widened(rows_of(self._driver.smooth(before, rows, states), kept), self._rivals, OnlineFilter.smoothed)

    def content(self) -> dict[str, Any]:
        """What `save` writes, as JSON values."""
        self._catch_up()
        driver = cast(Driver, self._driver)
        window = [
            {"row": row and pack_row(row), "state": list(map(files.pack_array, driver.state_in(snapshot)))}
            for row, snapshot in self._window
        ]
        setup = {name: encode(value) for name, value in self._setup._asdict().items()}
        rivals = {"rivals": [[float(weight), live.content()] for weight, live in self._rivals]} if self._rivals else {}
        return setup | {"count": self._count, "window": window if self._count else []} | rivals

    @classmethod
    def from_content(cls, content: dict[str, Any], functions: Mapping[str, Any]) -> "OnlineFilter":
        live = cls(**{name: decode(content[name], functions) for name in Setup._fields})
        live._count = checked_count(content["count"], "count", 0)
        if len(content["window"]) != min(live._count + 1, live._setup.lag + 2) * (live._count > 0):
            raise ValueError("its window does not fit its lag")
        for weight, own in content.get("rivals", ()):
            if not 0 < weight <= 1:
                raise ValueError(f"a rival has the weight {weight}")
            live._rivals.append(Rival(weight, cls.from_content(own, functions)))
        if live._count:
            newest = unpack_row(content["window"][-1]["row"])
            live._driver = driver = driver_for(live._setup, placed(newest, None, live._setup.step))
            for entry in content["window"]:
                row = None if entry["row"] is None and not live._window else unpack_row(entry["row"])
                require_alike(row or newest, newest)
                driver.check(state := list(map(files.unpack_array, entry["state"])))
                live._window.append(Entry(row, b"".join(array.data for array in state)))
            driver.restore(live._window[-1].snapshot)
            live._resume()
        return live

    def save(self, path: files.FileName) -> None:
        """Write the model and all that the filter carries, atomically."""
        files.write(path, "stream", self.content())

    @classmethod
    def load(cls, path: files.FileName, model: Any = None, **functions: Any) -> "OnlineFilter":
        """A filter that goes on exactly where the saved one stopped. Nothing in the file is run.

        A file holds no code, so give a Nonlinear model again, or its functions by name (`transition=f`).
        """
        given = (
            {} if model is None else {name: getattr(as_model(model), name) for name in _field_names(as_model(model))}
        )
        with files.reading(path, "stream") as content:
            return cls.from_content(content, given | functions)

    def __reduce__(self) -> Any:
        """Copies go through `content`, since the compiled step points into this filter's own memory."""
        functions = {name: getattr(self.model, name) for name in _field_names(self.model)}
        return self.from_content, (self.content(), {name: f for name, f in functions.items() if callable(f)})

    def __repr__(self) -> str:
        method = "" if self._setup.method is None else f", {self._setup.method!r}"
        return f"OnlineFilter({self.model!r}{method}; {self.count} readings)"


def _has_angles(model: Any) -> bool:
    """Rivals on either side of the point where an angle wraps would seem a whole turn apart."""
    return any(len(getattr(model, name, ())) for name in ("state_angles", "observation_angles"))


def _field_names(value: Any) -> list[str]:
    return [field.name for field in fields(value)]
