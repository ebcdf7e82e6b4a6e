"""`unnoise smooth` for very many series: one kind of model for all, and each series' own noise levels.

All are fitted and smoothed side by side. Only those with a surprising reading take the slower, robust way.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from unnoise.cli.fleet import failures_in_words
from unnoise.cli.frame import Job, Outcome
from unnoise.cli.learning import Learning, plotted

if TYPE_CHECKING:
    from unnoise.io.readings import Readings

_FALSE_ALARMS = 20  # a clean series takes the robust way less often than once in so many


def choose(sample: list["Readings"], learning: Learning) -> Job | None:
    """For each column, the saved model or the kind that most of the sample choose."""
    from unnoise.inference.selection import select_model
    from unnoise.io.columns import position_columns

    if position_columns(sample[0].names) is not None:
        return None
    models = []
    for k in range(len(sample[0].names)):
        columns, found = [one.select([k]) for one in sample], []
        if learning.model is not None:
            found = [learning.model_for(one) for one in columns]
            if any(model is not found[0] or model.family != "linear" for model in found):
                return None
        for one in columns if not found else ():
            with suppress(ValueError):
                found.append(_freed(select_model(one.y, one.times, one.error_sd, learning.robust, "smooth")))
        if not found:
            return None
        votes = Counter(getattr(model, "title", "") for model in found)
        models.append(max(found, key=lambda model: (votes[getattr(model, "title", "")], -len(model.free))))
    return partial(_smooth_all, models=models, robust=learning.robust, keep_models=learning.save_model is not None)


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
    return replace(fit.model, components=tuple(parts), noise=tuple(values))


def _smooth_column(readings: "Readings", model: Any, robust: bool) -> tuple[dict[str, Any], dict[int, str], Any, Any]:
    """The output columns, the failures by group, and functions that give one group's model and estimate."""
    import numpy as np

    from unnoise.inference import verbs
    from unnoise.inference.fleet.call import Call
    from unnoise.inference.fleet.estimates import estimate, worst_surprises
    from unnoise.inference.fleet.results import quietly
    from unnoise.inference.selection import smooth_automatically

    rows: dict[str, Any] = {"by": readings.groups, "times": readings.times, "error_sd": readings.error_sd}
    with quietly():
        fits = verbs.fit(model, readings.y, shared=False, **rows) if model.free else None
        call = Call.of("smooth", model if fits is None else fits.model, readings.y, **rows)
        found, members = estimate(call), call.members
    failed = found.failures | ({} if fits is None else fits.failures)
    signal, sd, wild = np.array(found.signal), np.array(found.signal_sd), np.zeros(len(readings.y), bool)

    def carefully(i: int) -> Any:
        one = readings.take(np.arange(len(wild))[members.rows(i)] if members.grouped is None else members.rows(i))
        return smooth_automatically(one.y, one.times, one.error_sd, model, True)

    limit = np.sqrt(2 * np.log(_FALSE_ALARMS * members.lengths))
    surprised = np.flatnonzero(worst_surprises(call) > limit).tolist() if robust else []
    redone, problems = call.attempt(carefully, [i for i in surprised if members.names[i] not in failed])
    for i, (_, one) in redone.items():
        own = members.rows(i)
        signal[own], sd[own], wild[own] = one.signal, one.signal_sd, one.outlier
    failed |= {members.names[i]: why for i, why in problems.items()}

    def model_of(group: int) -> Any:
        i = members.positions[group]
        return redone[i][0].model if i in redone else call.model_of(i)

    def estimate_of(group: int) -> Any:
        return redone[i][1] if (i := members.positions[group]) in redone else found[group]

    return {"_estimate": signal, "_sd": sd, "_outlier": wild}, failed, model_of, estimate_of


def _smooth_all(readings: "Readings", models: list[Any], robust: bool, keep_models: bool) -> Outcome:
    import numpy as np

    from unnoise.results import Z95

    by = readings.by
    assert readings.groups is not None and by is not None
    readings = readings.take(np.argsort(readings.groups, kind="stable"))
    groups, names = np.asarray(readings.groups), readings.group_names
    table = {by: np.array(names, object)[groups]} | readings.time_column()
    if readings.times is None:
        table[readings.time_name] = np.arange(len(groups)) - np.searchsorted(groups, groups)
    failures, saved, figures, outliers = dict[int, str](), dict[str, Any](), list[Any](), 0
    for k, (name, model) in enumerate(zip(readings.names, models, strict=True)):
        column = readings.select([k])
        found, failed, model_of, estimate_of = _smooth_column(column, model, robust)
        signal, sd, failures = found["_estimate"], found["_sd"], failed | failures
        table |= {name: column.y, f"{name}_estimate": signal, f"{name}_sd": sd, f"{name}_lower": signal - Z95 * sd}
        table |= {f"{name}_upper": signal + Z95 * sd, f"{name}_outlier": found["_outlier"]}
        good, outliers = np.setdiff1d(groups, list(failed)).tolist(), outliers + int(found["_outlier"].sum())
        saved |= {f"{names[group]}/{name}": model_of(group) for group in good if keep_models}
        figures += [partial(plotted, estimate_of(group), column) for group in good[:1]]
    if failures:
        kept = ~np.isin(groups, list(failures))
        table = {name: values[kept] for name, values in table.items()}
    kinds = "; ".join(
        f"{name}: {getattr(model, 'title', model)}" for name, model in zip(readings.names, models, strict=True)
    )
    method = f"With so many series, all take one kind of model ({kinds}), and each learns its own free values."
    failed_by_name = {names[group]: why for group, why in failures.items()}
    summary = [method, *[f"{outliers} outlier(s) set aside."] * robust, *failures_in_words(by, failed_by_name)]
    return Outcome(table, summary, {"method": method, "outliers": outliers, "failed": failed_by_name}, figures, saved)
