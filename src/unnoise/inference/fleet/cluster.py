"""Fleets in Dask DataFrames. Rows are shuffled so that each series lies in one partition, and stay on the workers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from unnoise.inference.fleet import estimates, pooling, verbs
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.members import column_names, split
from unnoise.inference.fleet.results import NoSeriesLeft, quietly, warn_of
from unnoise.inference.learnt import Fit
from unnoise.inference.optimiser import Coordinates
from unnoise.inference.verbs import require_known
from unnoise.models.base import LinearModel
from unnoise.series import Labels, Series
from unnoise.timeline import Timeline

_PLACE = ["__partition", "__row"]
_COLUMNS = ("by", "times", "error_sd", "inputs")


def _numbered(part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    number = np.int64(partition_info["number"] if partition_info else 0)
    return part.assign(**dict(zip(_PLACE, (number, np.arange(len(part))), strict=True)))


def _in_given_order(part: pd.DataFrame) -> pd.DataFrame:
    return part.sort_values(_PLACE).drop(columns=_PLACE)


class _Table:
    """A long table with whole series in each partition, their rows in the order given."""

    def __init__(self, frame: Any, arguments: dict[str, Any]) -> None:
        named = {name: column_names(arguments.get(name)) for name in _COLUMNS}
        if not hasattr(frame, "shuffle") or not hasattr(frame, "columns") or not named["by"]:
            raise ValueError("give Dask readings as a long DataFrame, with by= naming the column of the series")
        for name, columns in named.items():
            if (not columns and np.ndim(arguments.get(name, 0))) or not set(columns) <= set(frame.columns):
                raise ValueError(f"{name} must name columns of the Dask DataFrame, which has {list(frame.columns)}")
        self.keys, self.times = named["by"], named["times"]
        self.sensors = [name for name in frame.columns if not any(name in columns for columns in named.values())]
        self.frame = frame.map_partitions(_numbered).shuffle(self.keys).map_partitions(_in_given_order)

    def mapped(self, function: Callable[..., Any], kept: list[str], added: dict[str, Any], each_row: bool) -> Any:
        meta = self.frame._meta[kept].assign(**{name: pd.Series(dtype=kind) for name, kind in added.items()})
        meta = meta.assign(failure=pd.Series(dtype="string"))
        return self.frame.map_partitions(
            partial(_on_partition, function, self.keys, meta if each_row else meta.reset_index(drop=True), each_row),
            meta=meta if each_row else meta.reset_index(drop=True),
            clear_divisions=True,
        )


def _on_partition(function: Any, keys: list[str], meta: pd.DataFrame, each_row: bool, part: pd.DataFrame) -> Any:
    """A failed series keeps its rows, or one row, with the cause in the column `failure`."""
    if not len(part):
        return meta
    pieces = []
    try:
        with quietly():
            frame, failures = function(part)
        pieces.append(frame[_causes(frame, keys, failures).isna()] if failures else frame)
    except NoSeriesLeft as error:
        failures = error.args[1]
    if failures:
        rows = part if each_row else part[keys].drop_duplicates()
        pieces.append(rows.assign(failure=_causes(rows, keys, failures)).dropna(subset="failure"))
    return pd.concat(pieces, ignore_index=not each_row).reindex(columns=meta.columns).astype(meta.dtypes)


def _causes(frame: pd.DataFrame, keys: list[str], failures: dict[Any, str]) -> Any:
    members = split(np.zeros(len(frame)), frame[keys[0]]) if len(keys) == 1 else split(frame[keys].assign(_=0.0), keys)
    return pd.array([failures.get(name) for name in members.names], "string")[members.owners]


def _frame_of(verb: str, model: Any, arguments: dict[str, Any], part: pd.DataFrame) -> tuple[Any, dict[Any, str]]:
    if verb == "loglik":
        loglik, failures = estimates.logliks(call := Call.of(verb, model, part, **arguments))
        return pd.DataFrame(call.members.key_columns(np.arange(len(loglik))) | {"loglik": loglik}), failures
    found = getattr(verbs, verb)(model, part, **arguments)
    return found.to_frame(), found.failures


def _on_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"threads": arguments.get("threads") or 1}  # Dask runs a partition on each core


def run(verb: str, model: Any, frame: Any, **arguments: Any) -> Any:
    """A lazy DataFrame. Its columns must be known beforehand, so it has the states only where no times decide them."""
    table = _Table(frame, arguments)
    function = partial(_frame_of, verb, model, _on_worker(arguments))
    if verb == "loglik":
        return table.mapped(function, table.keys, {"loglik": float}, False)
    template = getattr(model, "template", model)
    if template is model:
        require_known(model, arguments.get("method"))
    suffixes = (
        ["_estimate", "_sd", "_lower", "_upper"] if verb == "forecast" else ["", "_estimate", "_sd", "_lower", "_upper"]
    )
    added: dict[str, Any] = {f"{name}{suffix}": float for name in table.sensors for suffix in suffixes}
    if verb != "forecast" and getattr(arguments.get("method"), "family", "") == "robust":
        added |= {f"{name}_outlier": "boolean" for name in table.sensors}
    for name in _state_names(template, table.sensors):
        name = f"state_{name}" if name in added else name
        added |= {name: float, f"{name}_sd": float}
    if verb != "forecast":
        return table.mapped(function, table.keys + table.times, added, True)
    given = table.frame._meta[table.times[0]].dtype if table.times else np.dtype(float)
    when = {(table.times or ["time"])[0]: "M8[us]" if given.kind == "M" else float}
    return table.mapped(function, table.keys, when | added, False)


def _state_names(model: Any, sensors: list[str]) -> tuple[str, ...]:
    if not callable(model.state_names):
        return tuple(model.state_names)
    labels = Labels(tuple(map(str, sensors)))
    parts = [part for linear in getattr(model, "modes", [model]) for part in getattr(linear, "components", ())]
    if any(getattr(part, "alternates", False) is not False for part in parts):
        return ()
    return tuple(model.state_names(Series(np.zeros((2, len(sensors))), Timeline(2), labels)))


def fit(model: Any, frame: Any, shared: bool, **arguments: Any) -> Any:
    """A Fit for all series together, or a lazy DataFrame with a row for each."""
    table, arguments = _Table(frame, arguments), _on_worker(arguments)
    if not shared:
        added = dict.fromkeys((*model.free, "loglik"), float) | {"converged": "boolean"}
        return table.mapped(partial(_frame_of, "fit", model, arguments | {"shared": False}), table.keys, added, False)
    if not isinstance(model, LinearModel) or arguments.get("method") is not None or not model.free:
        raise ValueError(
            "a Dask fleet is pooled only under a linear model with free values and no method=; give shared=False"
        )
    return _fit_pooled(model, table.frame.persist().to_delayed(), arguments)


def _fit_pooled(model: LinearModel, parts: list[Any], arguments: dict[str, Any]) -> Fit:
    """Only the longest series of each partition, and three sums for each trial model, leave the workers."""
    found = dask.compute(*(dask.delayed(_longest)(model, arguments, part) for part in parts))
    count = sum(size for _, size, _ in found)
    warn_of({name: why for _, _, failures in found for name, why in failures.items()}, count)
    samples = [series for series, _, _ in found if series is not None]
    longest = max(samples, key=lambda series: len(series.y))
    model, usable = model.settled(longest), [part for part, one in zip(parts, found, strict=True) if one[0] is not None]

    def sums(values: np.ndarray) -> np.ndarray:
        return np.sum(dask.compute(*(dask.delayed(_sums)(model, arguments, part, values) for part in usable)), axis=0)

    fitted = pooling.climb(model, Coordinates.of(model.unknowns(longest)), count, sums, lambda: samples)
    return replace(fitted, find_rivals=fitted.rivals.copy)  # now, while the workers hold the rows


def _longest(model: LinearModel, arguments: dict[str, Any], part: pd.DataFrame) -> tuple[Any, int, dict[Any, str]]:
    if not len(part):
        return None, 0, {}
    pool = pooling.Pool(Call.of("fit", model, part, **arguments))
    return pool.longest, len(pool.members), {pool.members.names[i]: why for i, why in pool.problems.items()}


def _sums(model: LinearModel, arguments: dict[str, Any], part: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    return pooling.Pool(Call.of("fit", model, part, **arguments)).sums(values)
