"""Following one column of a stream, with a saved model or with one learnt from its first readings."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference import engine, verbs
from unnoise.inference.robust import Robust
from unnoise.inference.selection import select_model
from unnoise.models import structural
from unnoise.models.parameters import checked_count
from unnoise.series import Series, prepare
from unnoise.streams.encoding import decode, encode
from unnoise.streams.online import OnlineFilter
from unnoise.streams.pieces import Pieces
from unnoise.streams.rows import checked_row, pack_stamp, unpack_stamp

FIRST_FIT = 12  # readings; the model is learnt anew each time that their number doubles
_TRUSTED = 48  # a model learnt from fewer readings raises no flags
_SELECTED = 96  # from fewer, it is a local level
_AHEAD = 1 << 15  # rows offered to the filter as one run
_SINGLY = 16  # rows taken one by one after a run has stopped short
SIGNAL, SD, OUTLIER, CHANGE = range(4)  # the columns of what is found
NOTHING = (math.nan, math.nan, 0.0, 0.0)


class Tracker:
    """`model` is None or may have free values; the first `learn` readings then settle it."""

    def __init__(self, model: Any, learn: int, lag: int, robust: bool) -> None:
        if model is not None and model.n_sensors != 1:
            raise ValueError(f"the model has {model.n_sensors} sensors, and watch follows each column by itself")
        self.model, self.learn, self.lag, self.robust = model, learn, lag, robust
        self.early: list[tuple[float, Any, Any]] | None = []  # None once the model is settled
        self.seen, self.learnt_from, self.last, self.alarmed = 0, 0, math.nan, False
        self.live: OnlineFilter | None = None
        if model is not None and not model.free and not Pieces(model, False).awaits_step:
            self.early, self.live = None, self._filter(model)

    def _filter(self, model: Any) -> OnlineFilter:
        lags = [part for part in getattr(model, "components", ()) if getattr(part, "order", 0) > 1]
        method = Robust() if self.robust and model.family == "linear" else None
        return OnlineFilter(model, method, lag=self.lag, irregular=not lags)

    def take(self, y: np.ndarray, times: Any, error_sd: Any) -> tuple[np.ndarray, dict[int, str]]:
        """What is found at each of the next readings, and why some were refused. How they are split changes nothing.

        `times` and `error_sd` are arrays or None. Until the signal is known, the last reading stands for it.
        """
        found, refused, t = np.empty((len(y), 4)), {}, 0
        with engine.any_size():
            while t < len(y):
                if self.early is None and self.live is not None and len(y) - t > _SINGLY:
                    run = self.live.take_run(*(a if a is None else a[t : t + _AHEAD] for a in (y, times, error_sd)))
                    found[t : t + len(run)], t = run, t + len(run)
                for row in range(t, t := min(t + _SINGLY, len(y))):
                    time, bar = None if times is None else times[row], None if error_sd is None else error_sd.item(row)
                    try:
                        found[row] = self._update(y.item(row), time, bar)
                    except ValueError as error:
                        found[row], refused[row] = NOTHING, str(error)
        latest = np.append(self.last, y)[np.maximum.accumulate(np.where(y == y, np.arange(1, len(y) + 1), 0))]
        self.last = latest.item(-1)
        latest[list(refused)] = math.nan
        found[:, SIGNAL] = np.where(found[:, SD] < math.inf, found[:, SIGNAL], latest)
        return found, refused

    def _update(self, value: float, time: Any, error_sd: float | None) -> tuple[float, ...]:
        """A reading that is refused with a ValueError changes nothing."""
        if self.live is None:
            checked_row(value, time, error_sd, None)
        update = None if self.live is None else self.live.update(value, time, error_sd)
        if self.early is not None and (value == value or (time is None and self.seen)):
            self.early.append((value, time, error_sd))
            self.seen += value == value
            del self.early[: -4 * self.learn]
        if self.early is not None and value == value and self._is_due():
            self._learn()
        if update is None:
            return NOTHING
        if (recent := getattr(update, "recent_change", None)) is None:
            alarm = getattr(update, "change", False)
        else:
            alarm, self.alarmed = not self.alarmed and recent > 0.95, recent > (0.5 if self.alarmed else 0.95)
        trusted = self.early is None or self.learnt_from >= _TRUSTED
        return update.signal, update.signal_sd, trusted and getattr(update, "outlier", False), trusted and alarm

    def _is_due(self) -> bool:
        if self.live is None:
            return self.seen % FIRST_FIT == 0 or self.seen == self.learn
        return self.seen >= min(2 * self.learnt_from, self.learn)

    def _learn(self) -> None:
        """Fit the readings so far, and run a new filter through them. Readings that never vary teach nothing."""
        assert self.early is not None
        rows = self.early if self.early[0][1] is None else sorted(self.early, key=lambda row: row[1])
        y, times, bars = (None if column[0] is None else np.array(column) for column in zip(*rows, strict=True))
        assert y is not None
        if np.nanmin(y) == np.nanmax(y) and bars is None:
            return
        try:
            model = self._fitted(y, times, bars)
            live = self._filter(model if self.model else _never_rigid(model, prepare(y, times, bars)))
            for row in rows:
                live.update(*row)
            self.live = live
        except ValueError as error:
            if self.live is None and self.seen == self.learn:
                warnings.warn(f"no model could be learnt yet, so the estimates are the readings: {error}", stacklevel=2)
        if self.live is not None:
            self.early, self.learnt_from = None if self.seen >= self.learn else self.early, self.seen

    def _fitted(self, y: np.ndarray, times: Any, bars: Any) -> Any:
        model = self.model
        if model is None and self.seen >= min(_SELECTED, self.learn):
            found = select_model(y, times, bars, self.robust).model
            if all(getattr(part, "order", 0) < 2 for part in found.components) and _has_noise(found, bars):
                return found
            model = structural.local_trend()  # longer autoregressions would refuse a time that is off their grid
        model = model or structural.local_level()
        method = Robust() if self.robust and model.family == "linear" else None
        found = verbs.fit(model, y, times=times, error_sd=bars, method=method).model
        return found if _has_noise(found, bars) else verbs.fit(model, y, times=times, error_sd=bars).model

    def content(self) -> dict[str, Any]:
        rows = [[encode(value), pack_stamp(time), encode(bar)] for value, time, bar in self.early or ()]
        counts = {
            "seen": self.seen,
            "learnt_from": self.learnt_from,
            "last": encode(self.last),
            "alarmed": bool(self.alarmed),
        }
        return counts | {"early": None if self.early is None else rows, "filter": self.live and self.live.content()}

    def restore(self, content: dict[str, Any]) -> None:
        self.seen, self.learnt_from = (checked_count(content[name], name, 0) for name in ("seen", "learnt_from"))
        self.last, self.alarmed = float(decode(content["last"], {})), bool(content["alarmed"])
        rows = [
            (float(decode(value, {})), unpack_stamp(time), None if bar is None else float(decode(bar, {})))
            for value, time, bar in content["early"] or ()
        ]
        self.early = None if content["early"] is None else rows
        with engine.any_size():
            self.live = None if content["filter"] is None else OnlineFilter.from_content(content["filter"], {})
        if self.live is None and self.early is None:
            raise ValueError("a column has neither a filter nor readings to learn from")


def _never_rigid(model: Any, series: Series) -> Any:
    """Allow the level as much drift as so few readings could have missed: with none, the band would shrink for ever."""
    motion, step = model.components[0], series.timeline.step
    bars = 0.0 if series.error_var is None else float(series.error_var.mean())
    noise, levels = math.sqrt(model.noise[0] ** 2 + bars), [name for name, _ in motion.settings if name.endswith("_sd")]
    orders = dict(zip(reversed(levels), reversed(range(len(motion.states))), strict=False))
    floors = {name: noise * (2 / len(series.y)) ** (k + 1) / step ** (k + 0.5) for name, k in orders.items()}
    settings = tuple((name, max(value, floors.get(name, 0.0))) for name, value in motion.settings)
    return replace(model, components=(replace(motion, settings=settings), *model.components[1:]))


def _has_noise(model: Any, bars: Any) -> bool:
    levels = [value for name, value in getattr(model, "params", {"_sd": 1.0}).items() if "_sd" in name]
    return bars is not None or any(level > 0 for level in levels)
