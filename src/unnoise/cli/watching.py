"""The work of `unnoise watch`: turning each line into a row of estimates, and all that must outlive a restart."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from unnoise.cli.console import say
from unnoise.cli.frame import MAX_SHOWN, Outcome
from unnoise.cli.learning import chosen_model, model_key
from unnoise.io.choice import Request
from unnoise.io.clock import Clock
from unnoise.io.fields import Columns, find_columns
from unnoise.io.layout import unbroken
from unnoise.io.numbers import are_sentinel_codes
from unnoise.io.writing import csv_field
from unnoise.models.parameters import checked_count
from unnoise.results import Z95
from unnoise.streams.encoding import decode, encode
from unnoise.streams.stretch import Stretch
from unnoise.streams.tracker import CHANGE, NOTHING, OUTLIER, SD, SIGNAL, Tracker

MAX_TRACKED = 10_000  # groups times columns
_MAX_PLOTTED = 5000  # the newest rows, which --plot and --report show
_SUFFIXES = ("", "_estimate", "_sd", "_lower", "_upper", "_outlier", "_change")


@dataclass(frozen=True)
class Settings:
    request: Request
    models: Any  # None, a model, or models by name
    learn: int
    lag: int
    robust: bool
    plotted: bool

    def content(self) -> Any:
        named = {name: encode(value) for name, value in asdict(self.request).items() if value not in (None, (), [])}
        return named | {"model": encode(self.models), "learn": self.learn, "lag": self.lag, "robust": self.robust}


class Rows(NamedTuple):
    """The rows among some lines."""

    numbers: list[int]  # of their lines
    cells: list[list[str]]
    groups: list[str]
    labels: list[str]  # their times as written, or their counts
    times: np.ndarray | None
    members: dict[str, list[int]]  # the rows of each group, but for those without a sound time


class Watcher:
    columns: Columns  # once `started`

    def __init__(self, settings: Settings) -> None:
        self.settings, self.counts, self.clock = settings, Counter[str](), Clock(settings.request)
        self.started = False
        self.head: list[tuple[int, str]] = []  # lines that wait: for the columns to be known, or for a quote to close
        self.trackers: dict[tuple[str, int], Tracker] = {}
        self._messages: list[tuple[int, str]] = []  # with the lines that they are about
        self._recent = deque[tuple[Any, ...]](maxlen=_MAX_PLOTTED)  # group, column, time, reading, what was found

    @property
    def header(self) -> str:
        columns = self.columns
        when = columns.names[columns.time[0]] if len(columns.time) == 1 else "time" if columns.time else "row"
        names = [name + suffix for name in columns.value_names for suffix in _SUFFIXES]
        return _as_csv([map(csv_field, [*(columns.names[k] for k in columns.by), when, *names])])

    def take(self, lines: list[tuple[int, str]], ended: bool = False) -> str:
        """The output for the next numbered lines. `ended` says that the input has no more."""
        self.head += lines
        whole, header = unbroken([line for _, line in self.head], ended), ""
        if not self.started:
            if (columns := find_columns(whole, self.settings.request)) is None:
                return ""
            self.columns, self.started = columns, True
            header = self.header
            for k in range(len(columns.values) * (not columns.by)):
                self._tracker("", k)
        rows = self._rows(zip(map(itemgetter(0), self.head), whole, strict=False))
        del self.head[: len(whole)]
        table = [list(map(csv_field, texts)) for texts in [rows.groups] * bool(self.columns.by) + [rows.labels]]
        for k in range(len(self.columns.values)):
            table += self._followed(rows, k)
        self.counts["rows"] += len(rows.cells)
        for _, message in sorted(self._messages, key=itemgetter(0)):
            say(message)
        self._messages.clear()
        return header + _as_csv(zip(*table, strict=True))

    def _tracker(self, group: str, k: int) -> Tracker:
        if (group, k) not in self.trackers:
            if len(self.trackers) == MAX_TRACKED:
                raise ValueError(f"watch follows at most {MAX_TRACKED} series")
            settings = self.settings
            model = chosen_model(settings.models, group, self.columns.value_names[k])
            self.trackers[group, k] = Tracker(model, settings.learn, settings.lag, settings.robust)
        return self.trackers[group, k]

    def _complain(self, number: int, problem: str) -> None:
        self.counts["unused"] += 1
        self._messages.append((number, f"Line {number}: {problem}"))

    def _rows(self, lines: Iterable[tuple[int, str]]) -> Rows:
        columns, clock, times = self.columns, self.clock, list[float | None]()
        rows = Rows([], [], [], [], None, defaultdict(list))
        by, when, first = columns.by, columns.time, self.counts["rows"]
        for number, line in lines:
            try:
                if (cells := columns.cells(line)) is None:
                    continue
            except ValueError as error:
                self._complain(number, f"not used, since {error}")
                continue
            group, time, row = cells[by[0]] if by else "", None, len(times)
            label = (
                str(first + row) if not when else cells[when[0]] if len(when) == 1 else " ".join(cells[k] for k in when)
            )
            try:
                if when and (time := clock.read(columns, label, group)) is None:
                    self.counts["repeated"] += 1
                    continue
                rows.members[group].append(row)
            except ValueError as error:
                self._complain(number, f"not used: {error}")
            times.append(time)
            rows.numbers.append(number)
            rows.cells.append(cells)
            rows.groups.append(group)
            rows.labels.append(label)
        return rows._replace(times=clock.as_array(times) if when else None)

    def _numbers(self, rows: Rows, column: int) -> np.ndarray:
        request, read, found = self.settings.request, self.columns.number, []
        words = set(map(str.casefold, request.missing))
        for number, cells in zip(rows.numbers, rows.cells, strict=True):
            try:
                found.append(math.nan if words and cells[column].casefold() in words else read(cells[column]))
            except ValueError as error:
                found.append(math.nan)
                self._complain(number, f"{error}; it counts as missing")
        values = np.array(found)
        return np.where(np.isin(values, request.missing_codes), np.nan, values) if words else values

    def _without_codes(self, y: np.ndarray, last: float) -> np.ndarray:
        """Codes such as -999 are missing, unless the reading before was close to them."""
        if "none" not in self.settings.request.missing and (coded := are_sentinel_codes(y)).any():
            for t, value in enumerate(y.tolist()):
                if coded[t] and not abs(value - last) < 0.02 * abs(value):
                    y[t] = math.nan
                    self.counts["codes"] += 1
                elif value == value:
                    last = value
        return y

    def _followed(self, rows: Rows, k: int) -> list[list[str]]:
        """The output's columns for one value column."""
        columns = self.columns
        y, found = self._numbers(rows, columns.values[k]), np.tile(NOTHING, (len(rows.cells), 1))
        bars = self._numbers(rows, columns.errors[k % len(columns.errors)]) if columns.errors else None
        for group, members in rows.members.items():
            own = np.array(members)
            try:
                tracker = self._tracker(group, k)
            except ValueError as error:
                refused = dict.fromkeys(range(len(own)), str(error))
            else:
                y[own] = self._without_codes(y[own], tracker.last)
                found[own], refused = tracker.take(Stretch(y, rows.times, bars).cut(own))
            for t, why in refused.items():
                self._complain(rows.numbers[own[t]], f"not used: {why.partition('; OnlineFilter')[0]}")
        self._note(rows, k, y, found)
        estimate, sd = found[:, SIGNAL], found[:, SD]
        numbers = map(_number_texts, (y, estimate, sd, estimate - Z95 * sd, estimate + Z95 * sd))
        return [*numbers, *(np.where(found[:, flag], "true", "false").tolist() for flag in (OUTLIER, CHANGE))]

    def _note(self, rows: Rows, k: int, y: np.ndarray, found: np.ndarray) -> None:
        """Count the flags, announce the alarms, and keep the newest rows for the plot."""
        self.counts["outliers"] += int(found[:, OUTLIER].sum())
        for t in np.flatnonzero(found[:, CHANGE]):
            self.counts["changes"] += 1
            name = f"{rows.groups[t]} {self.columns.value_names[k]}".strip()
            self._messages.append((rows.numbers[t], f"Change in {name} at {rows.labels[t]}."))
        shown = _MAX_PLOTTED // len(self.columns.values) + 1
        for t in np.flatnonzero(found[:, SIGNAL] == found[:, SIGNAL])[-shown:] if self.settings.plotted else ():
            time = self.counts["rows"] + t if rows.times is None else rows.times[t]
            self._recent.append(((rows.groups[t], k), time, y[t], *found[t]))

    def content(self) -> dict[str, Any]:
        return self.clock.content() | {
            "settings": self.settings.content(),
            "columns": asdict(self.columns) if self.started else None,
            "head": self.head,
            "counts": self.counts,
            "trackers": [[*key, tracker.content()] for key, tracker in self.trackers.items()],
        }

    def restore(self, content: dict[str, Any]) -> None:
        if content["columns"] is not None:
            self.columns, self.started = Columns(**content["columns"]), True
            self.columns.check()
        self.head = [(int(number), str(line)) for number, line in content["head"]]
        self.counts = Counter({name: int(decode(count, {})) for name, count in content["counts"].items()})
        self.clock.restore(content)
        for group, k, own in content["trackers"]:
            self._tracker(str(group), checked_count(k, "column", 0)).restore(own)

    def models(self) -> dict[str, Any]:
        named = {model_key(group, self.columns.value_names[k]): one for (group, k), one in self.trackers.items()}
        return {name: tracker.live.model for name, tracker in named.items() if tracker.live is not None}

    def outcome(self) -> Outcome:
        counts, models = self.counts, self.models()
        summary = [f"Watched {counts['rows']} rows: {counts['outliers']} outlier(s) and {counts['changes']} change(s)."]
        summary += [f"{name}: {model!r}" for name, model in list(models.items())[:MAX_SHOWN]]
        notes = {
            "unused": "reading(s) could not be used.",
            "codes": "code(s) such as -999 counted as missing (--missing none keeps them).",
            "repeated": "row(s) were no later than those of the last run, and were skipped.",
        }
        summary += [f"{counts[name]} {note}" for name, note in notes.items() if counts[name]]
        facts = {name: counts[name] for name in ("rows", "outliers", "changes", *notes)}
        return Outcome(None, summary, facts, [self._plot] * bool(self._recent), models)

    def _plot(self) -> Any:
        from unnoise.report.canvas import ALERT, draw_band, draw_readings, panels, plain
        from unnoise.report.estimate import draw_outliers

        keys = list(dict.fromkeys(key for key, *_ in self._recent))[:6]
        figure, all_axes = panels(len(keys))
        for (group, k), axes in zip(keys, all_axes, strict=True):
            rows = sorted((row[1:] for row in self._recent if row[0] == (group, k)), key=itemgetter(0))
            t, y, estimate, sd, wild, change = map(np.array, zip(*rows, strict=True))
            wild, change = wild > 0, change > 0
            draw_readings(axes, t, np.where(wild, np.nan, y))
            draw_band(axes, t, estimate, estimate - Z95 * sd, estimate + Z95 * sd)
            draw_outliers(axes, t[wild], y[wild])
            for i, when in enumerate(t[change]):
                axes.axvline(when, color=ALERT, linewidth=1, label=None if i else "change alarm")
            axes.set_ylabel(plain(f"{group} {self.columns.value_names[k]}".strip()))
        all_axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderaxespad=0.2)
        return figure


def _number_texts(values: np.ndarray) -> list[str]:
    texts = list(map(repr, values.tolist()))
    for t in np.flatnonzero(values != values).tolist():
        texts[t] = ""
    return texts


def _as_csv(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([*map(",".join, rows), ""])
