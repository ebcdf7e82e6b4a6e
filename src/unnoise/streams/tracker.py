"""Following one column of a stream, with a saved model or with one learnt from its own readings."""

import math
import warnings
from typing import Any

import numpy as np

from unnoise.inference import engine
from unnoise.inference.robust import Robust
from unnoise.models.parameters import checked_count
from unnoise.series import prepare
from unnoise.streams.encoding import decode, encode
from unnoise.streams.habits import BLOCK, Habits
from unnoise.streams.online import OnlineFilter
from unnoise.streams.pieces import Pieces, needs_grid
from unnoise.streams.rows import checked_row
from unnoise.streams.stretch import Stretch

FIRST_FIT = 12  # readings; the model is learnt anew each time that their number doubles
MAX_BLANKS = 256  # rows on end without a reading that are kept to learn from
_TRUSTED = 48  # a model learnt from fewer readings raises no flags
_CHOOSE_AGAIN = 1.3  # components are slow to choose, and are kept until the stream is so many times as long
_AHEAD = 1 << 13  # rows offered to the filter as one run
_SINGLY = 16  # rows taken one by one after a run has stopped short
SIGNAL, SD, OUTLIER, CHANGE = range(4)  # the columns of what is found
NOTHING = (math.nan, math.nan, 0.0, 0.0)
_COUNTS = ("seen", "learnt_from", "total", "chosen_at")


class Tracker:
    """`model` is None or may have free values, which `learn` readings settle until the stream changes its habits."""

    def __init__(self, model: Any, learn: int, lag: int, robust: bool) -> None:
        if model is not None and model.n_sensors != 1:
            raise ValueError(f"the model has {model.n_sensors} sensors, and watch follows each column by itself")
        self.model, self.learn, self.lag, self.robust = model, learn, lag, robust
        self.learning = model is None or bool(model.free) or Pieces(model, False).awaits_step
        self.live = None if self.learning else self._filter(model)
        self.kept = Stretch.empty()  # the rows to learn from, or else those of the unfinished block
        self.habits: Habits | None = None
        self.seen = self.learnt_from = 0  # readings since learning last began, and their number at the last lesson
        self.total = self.chosen_at = 0  # readings since the start, and their number at the last choice of components
        self.last, self.alarmed = math.nan, False
        least = getattr(model, "least_noise_sd", 0.0)
        self.doubt = max(least**2 - model.noise_sd**2, 0.0) if least and not self.learning else 0.0  # a variance

    def _filter(self, model: Any) -> OnlineFilter:
        method = Robust() if self.robust and model.family == "linear" else None
        return OnlineFilter(model, method, lag=self.lag, irregular=not needs_grid(model))

    def take(self, rows: Stretch) -> tuple[np.ndarray, dict[int, str]]:
        """What is found at each of the next rows, and why some were refused. How rows are split changes nothing.

        Until the signal is known, the last reading stands for it.
        """
        found, refused, t = np.empty((len(rows.y), 4)), dict[int, str](), 0
        with engine.any_size():
            while t < len(rows.y):
                part, problems = self._take_until_a_lesson(rows.cut(slice(t, t + _AHEAD)))
                found[t : t + len(part)] = part
                refused |= {t + row: why for row, why in problems.items() if row < len(part)}
                t += len(part)
        latest = np.append(rows.y, self.last)[_latest_readings(rows.y)]
        self.last = latest.item(-1)
        latest[list(refused)] = math.nan
        found[:, SIGNAL] = np.where(found[:, SD] < math.inf, found[:, SIGNAL], latest)
        return found, refused

    def _take_until_a_lesson(self, rows: Stretch) -> tuple[np.ndarray, dict[int, str]]:
        if self.learning:
            rows = rows.cut(slice(np.searchsorted(np.cumsum(rows.y == rows.y), self._due() - self.seen) + 1))
        found, refused = self._follow(self.live, rows)
        if self.doubt:
            found[:, SD] = np.sqrt(found[:, SD] ** 2 + self.doubt)
        if not (self.learning or self.habits):
            return found, refused
        used = self._worth_keeping(rows, list(refused))
        rows = rows._replace(estimates=found[:, SIGNAL]).cut(used)
        self.kept = self.kept.then(rows)
        if self.learning:
            found[:, OUTLIER:] *= self.learnt_from >= _TRUSTED
            self._count_towards_a_lesson(int(np.count_nonzero(rows.y == rows.y)))
        elif (unneeded := self._check_habits()) is not None:
            found = found[: used[-1 - unneeded] + 1]
        return found, refused

    def _worth_keeping(self, rows: Stretch, refused: list[int]) -> np.ndarray:
        """The rows with a reading; without times also the blank ones, since they keep the pace."""
        taken = np.delete(np.arange(len(rows.y)), refused)
        y = np.append(self.kept.y, rows.y[taken])
        blanks = np.arange(len(y)) - _latest_readings(y)
        return taken[blanks[len(self.kept.y) :] <= (MAX_BLANKS if rows.times is None else 0)]

    def _count_towards_a_lesson(self, readings: int) -> None:
        self.kept, due = self.kept.cut(slice(-4 * max(self.learn, BLOCK), None)), self._due()
        self.seen, self.total = self.seen + readings, self.total + readings
        if self.seen == due:
            self._learn()

    def _follow(self, live: OnlineFilter | None, rows: Stretch) -> tuple[np.ndarray, dict[int, str]]:
        found, refused, t, count = np.empty((len(rows.y), 4)), {}, 0, len(rows.y)
        while t < count:
            if live is not None and count - t > _SINGLY:
                run = live.take_run(*rows.cut(slice(t, None))[:3])
                found[t : t + len(run)], t = run, t + len(run)
            singly = range(t, min(t + _SINGLY, count))
            for row in singly:
                try:
                    found[row] = self._update(live, *rows.row(row))
                except ValueError as error:
                    found[row], refused[row] = NOTHING, str(error)
            t = singly.stop
        return found, refused

    def _update(self, live: OnlineFilter | None, value: float, time: Any, error_sd: Any) -> tuple[float, ...]:
        if live is None:
            checked_row(value, time, error_sd, None)
            return NOTHING
        update = live.update(value, time, error_sd)
        if (recent := getattr(update, "recent_change", None)) is None:
            alarm = getattr(update, "change", False)
        else:
            alarm, self.alarmed = not self.alarmed and recent > 0.95, recent > (0.5 if self.alarmed else 0.95)
        return update.signal, update.signal_sd, getattr(update, "outlier", False), alarm

    def _check_habits(self) -> int | None:
        """Learn anew from the first block that breaks the habits, and return how many kept rows came after it."""
        assert self.habits is not None
        kept, read = self.kept, np.flatnonzero(self.kept.y == self.kept.y)
        broken = self.habits.first_break(kept.y[read], (kept.y - kept.estimates)[read])
        count = broken or len(read) // BLOCK * BLOCK
        self.total, end = self.total + count, int(read[count - 1]) + 1 if count else 0
        if broken is None:
            self.kept = kept.cut(np.arange(end, len(kept.y)))
            return None
        self.kept, self.learning, self.seen = kept.cut(np.arange(read[count - BLOCK], end)), True, BLOCK
        self._learn()
        return len(kept.y) - end

    def _due(self) -> int:
        """The number of readings at which the next lesson comes."""
        due = 2 * self.learnt_from if self.live else (self.seen // FIRST_FIT + 1) * FIRST_FIT
        return min(due, self.learn) if self.seen < self.learn else due

    def _learn(self) -> None:
        """Fit the kept rows, and run a new filter through them. Readings that never vary teach nothing."""
        from unnoise.streams import lessons

        rows, model, fit = self.kept.in_order(), self.live.model if self.live else None, None
        try:
            series = prepare(*rows[:3])
            if np.nanmin(rows.y) < np.nanmax(rows.y) or rows.error_sd is not None:
                if self.model is not None:
                    model = (fit := lessons.fitted(self.model, series, self.robust)).model
                else:
                    like = None if self.total >= _CHOOSE_AGAIN * self.chosen_at else model
                    model = lessons.never_rigid(fit := lessons.learnt(like, series, self.robust), series)
                    self.chosen_at = self.total if like is None else self.chosen_at
        except ValueError as error:
            if model is None and self.seen == self.learn:
                warnings.warn(f"no model could be learnt yet, so the estimates are the readings: {error}", stacklevel=2)
        if model is None:
            return
        self.live, self.learnt_from = self._filter(model), self.seen
        found = self._follow(self.live, rows)[0]
        if fit is not None:
            self.doubt = lessons.doubt(fit, series, self.robust, found[:, SIGNAL], found[:, SD])
            known = np.flatnonzero((rows.y == rows.y) & (found[:, SD] < math.inf))
            if model.family == "linear" and (self.model is None or self.model.free) and len(known) > 2:
                self.habits = Habits.of(rows.y[known], (rows.y - found[:, SIGNAL])[known])
        if self.seen >= self.learn:
            self.learning, self.kept = False, Stretch.empty()

    def content(self) -> dict[str, Any]:
        rows = self.kept.content()
        return {name: encode(getattr(self, name)) for name in (*_COUNTS, "last", "alarmed", "doubt", "habits")} | {
            "early": rows if self.learning else None,
            "block": None if self.learning else rows,
            "filter": self.live and self.live.content(),
        }

    def restore(self, content: dict[str, Any]) -> None:
        content = {"total": content["seen"], "chosen_at": 0, "doubt": 0.0, "habits": None, "block": None} | content
        self.seen, self.learnt_from, self.total, self.chosen_at = (checked_count(content[n], n, 0) for n in _COUNTS)
        self.last, self.doubt = (float(decode(content[name], {})) for name in ("last", "doubt"))
        self.habits = content["habits"] and Habits(*map(float, decode(content["habits"], {})))
        self.alarmed, self.learning = bool(content["alarmed"]), content["early"] is not None
        self.kept = Stretch.from_content(content["early"] or content["block"] or [])
        with engine.any_size():
            self.live = None if content["filter"] is None else OnlineFilter.from_content(content["filter"], {})
        if not (self._due() > self.seen if self.learning else self.live and np.sum(self.kept.y == self.kept.y) < BLOCK):
            raise ValueError("a column's filter does not fit its count of readings")


def _latest_readings(y: np.ndarray) -> np.ndarray:
    """For each row, the last one so far that has a reading, or -1."""
    return np.maximum.accumulate(np.where(y == y, np.arange(len(y)), -1))
