"""`unnoise smooth` for very many series: one kind of model for all, and each series' own noise levels.

All are fitted and smoothed side by side. Only those with a surprising reading, or with less noise than their
rounding brings, take the slower way of a single series.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from unnoise.cli.fleet import failures_in_words
from unnoise.cli.frame import Job, Outcome
from unnoise.cli.learning import Learning, model_key, plotted

if TYPE_CHECKING:
    from unnoise.inference.fleet.members import Members
    from unnoise.io.readings import Readings

_FALSE_ALARMS = 20  # a clean series takes the robust way less often than once in so many


class _Choice(NamedTuple):
    """For all the series of one column."""

    model: Any
    least_noise: float = 0.0  # that the bands allow for, as a share of each series' typical step


class _Smoothed(NamedTuple):
    """One column. The arrays have an entry for each row, and the functions take the number of a group."""

    signal: Any
    sd: Any
    outlier: Any
    failed: dict[int, str]
    model_of: Callable[[int], Any]
    estimate_of: Callable[[int], Any]


def choose(sample: list["Readings"], learning: Learning) -> Job | None:
    """For each column, the saved model or the kind that most of the sample choose."""
    from unnoise.io.columns import position_columns

    if position_columns(sample[0].names) is not None:
        return None
    pick = _voted if learning.model is None else _saved
    columns = [[one.select([k]) for one in sample] for k in range(len(sample[0].names))]
    choices = [choice for column in columns if (choice := pick(column, learning))]
    if len(choices) < len(columns):
        return None
    return partial(_smooth_all, choices=choices, robust=learning.robust, keep_models=learning.save_model is not None)


def _saved(sample: list["Readings"], learning: Learning) -> _Choice | None:
    first, *others = map(learning.model_for, sample)
    return _Choice(first) if first.family == "linear" and all(model is first for model in others) else None


def _voted(sample: list["Readings"], learning: Learning) -> _Choice | None:
    from statistics import median

    from unnoise.inference.selection import select_model
    from unnoise.series import typical_change

    votes = defaultdict[str, list[_Choice]](list)
    for one in sample:
        with suppress(ValueError):
            fit = select_model(one.y, one.times, one.error_sd, learning.robust, "smooth")
            share = fit.model.least_noise_sd / typical_change(one.values)[0]
            votes[fit.model.title].append(_Choice(_freed(fit), share))
    if not votes:
        return None
    winners = max(votes.values(), key=lambda alike: (len(alike), -len(alike[0].model.free)))
    return winners[0]._replace(least_noise=median(choice.least_noise for choice in winners))


def _freed(fit: Any) -> Any:
    """The fitted model with what was learnt left free again. Lengths of time keep their values as first guesses."""
    from unnoise.models.parameters import Free

    values = iter(
        value if name not in fit.params else Free(value if "period" in name or "memory" in name else None)
        for name, value in fit.model.params.items()
    )
    parts = [
        replace(part, settings=tuple((name, next(values)) for name, _ in part.settings))
        for part in fit.model.components
    ]
    return replace(fit.model, components=tuple(parts), noise=tuple(values), least_noise_sd=0.0)


def _steps(y: Any, members: "Members") -> tuple[Any, Any]:
    """For each series: its typical step, and its least one if it ever repeats a reading, or else 0."""
    import numpy as np

    owners, values = members.owners[y == y], y[y == y]
    within = owners[1:] == owners[:-1]
    steps, owners, count = np.abs(np.diff(values))[within], owners[1:][within], len(members)
    typical = np.sqrt(np.bincount(owners, steps * steps, count) / np.maximum(np.bincount(owners, None, count), 1))
    least = np.where(np.bincount(owners[steps == 0], None, count) > 0, np.inf, 0.0)
    np.minimum.at(least, owners[steps > 0], steps[steps > 0])
    return typical, np.where(least < np.inf, least, 0.0)


def _smooth_column(readings: "Readings", choice: _Choice, robust: bool) -> _Smoothed:
    """The rows of each group must lie together, in time order."""
    import numpy as np

    from unnoise.inference import verbs
    from unnoise.inference.fleet.call import Call
    from unnoise.inference.fleet.estimates import estimate, first_look
    from unnoise.inference.fleet.results import quietly
    from unnoise.inference.selection import smooth_automatically

    model, rows = choice.model, dict[str, Any](by=readings.groups, times=readings.times, error_sd=readings.error_sd)
    with quietly():
        fits = verbs.fit(model, readings.y, shared=False, **rows) if model.free else None
        fitted, rivals = (model, []) if fits is None else (fits.model, fits.rivals)
        call = Call.of("smooth", fitted, readings.y, rivals=rivals, **rows)
        found, members = estimate(call), call.members
    failed = found.failures | ({} if fits is None else fits.failures)
    (surprise, noise_var), (typical, finest) = first_look(call), _steps(readings.y, members)
    least_noise_sd = np.maximum(choice.least_noise * typical, getattr(model, "least_noise_sd", 0.0))
    if readings.errors is not None:
        least_noise_sd[:] = finest[:] = 0.0
    unexplained = np.maximum(least_noise_sd**2 - noise_var, 0.0).repeat(members.lengths)
    signal, sd, wild = (
        np.array(found.signal),
        np.sqrt(found.signal_sd**2 + unexplained),
        np.zeros(len(readings.y), bool),
    )

    def with_least_noise(model: Any, i: int) -> Any:
        return replace(model, least_noise_sd=float(least_noise_sd[i])) if least_noise_sd[i] else model

    def carefully(i: int) -> Any:
        one = readings.take(members.rows(i))
        return smooth_automatically(one.y, one.times, one.error_sd, with_least_noise(model, i), robust)

    surprised = robust & (surprise > np.sqrt(2 * np.log(_FALSE_ALARMS * members.lengths)))
    doubtful = np.flatnonzero(surprised | (noise_var < finest**2 / 12)).tolist()  # less noise than rounding brings
    redone, problems = call.attempt(carefully, [i for i in doubtful if members.names[i] not in failed])
    for i, (_, one) in redone.items():
        own = members.rows(i)
        signal[own], sd[own], wild[own] = one.signal, one.signal_sd, getattr(one, "outlier", False)
    failed |= {members.names[i]: why for i, why in problems.items()}

    def model_of(group: int) -> Any:
        i = members.positions[group]
        return redone[i][0].model if i in redone else with_least_noise(call.model_of(i), i)

    def estimate_of(group: int) -> Any:
        i = members.positions[group]
        return redone[i][1] if i in redone else replace(found[group], signal_sd=sd[members.rows(i)])

    return _Smoothed(signal, sd, wild, failed, model_of, estimate_of)


def _smooth_all(readings: "Readings", choices: list[_Choice], robust: bool, keep_models: bool) -> Outcome:
    import numpy as np

    from unnoise.results import Z95
    from unnoise.series import Labels

    by = readings.by
    assert readings.groups is not None and by is not None
    readings = readings.take(np.argsort(readings.groups, kind="stable"))
    groups, names = np.asarray(readings.groups), readings.group_names
    table = {by: np.array(names, object)[groups]} | readings.time_column()
    if readings.times is None:
        table[readings.time_name] = np.arange(len(groups)) - np.searchsorted(groups, groups)
    failures, saved, figures, outliers = dict[int, str](), dict[str, Any](), list[Any](), 0
    for k, (name, choice) in enumerate(zip(readings.names, choices, strict=True)):
        column = readings.select([k])
        found = _smooth_column(column, choice, robust)
        parts = {"": column.y, "_estimate": found.signal, "_sd": found.sd, "_lower": found.signal - Z95 * found.sd}
        table |= Labels((name,)).columns(parts | {"_upper": found.signal + Z95 * found.sd, "_outlier": found.outlier})
        good = [group for group in np.flatnonzero(np.bincount(groups)).tolist() if group not in found.failed]
        failures, outliers = found.failed | failures, outliers + int(found.outlier.sum())
        saved |= {model_key(names[group], name): found.model_of(group) for group in good if keep_models}
        figures += [partial(plotted, found.estimate_of(group), column) for group in good[:1]]
    if failures:
        kept = ~np.isin(groups, list(failures))
        table = {name: values[kept] for name, values in table.items()}
    kinds = "; ".join(
        f"{name}: {getattr(model, 'title', model)}" for name, (model, _) in zip(readings.names, choices, strict=True)
    )
    method = f"With so many series, all take one kind of model ({kinds}), and each learns its own free values."
    failed_by_name = {names[group]: why for group, why in failures.items()}
    summary = [method, *[f"{outliers} outlier(s) set aside."] * robust, *failures_in_words(by, failed_by_name)]
    return Outcome(table, summary, {"method": method, "outliers": outliers, "failed": failed_by_name}, figures, saved)
