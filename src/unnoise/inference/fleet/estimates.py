"""The estimates of a fleet that ran in one pass, kept in whole arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unnoise._kernels.history import Estimates
from unnoise.inference.fleet.packed import Packed, series_at
from unnoise.inference.fleet.results import FleetResult
from unnoise.results import Estimate
from unnoise.series import Labels, Series
from unnoise.timeline import Timeline


@dataclass(frozen=True, eq=False, repr=False)
class FleetEstimate(FleetResult):
    """Where all series share their covariances, `cov` and `signal_sd` are read-only views of one copy."""

    packed: Packed = field(kw_only=True)
    arrays: Estimates = field(kw_only=True)  # (rows, ...) in the caller's order, or (series, rows, ...)

    @cached_property
    def _all_rows(self) -> Estimate:
        """Every row, as if of one series."""
        packed, rows = self.packed, self.members.starts[-1]
        mean, cov, signal, sd = (a.reshape(rows, *a.shape[self.arrays.mean.ndim - 1 :]) for a in self.arrays)
        series = Series(packed.restored(packed.readings.y), Timeline(rows), packed.longest.labels)
        return Estimate(mean, cov, np.nan, signal, sd, self.state_names, series=series)

    def _gather(self, name: str) -> Any:
        if name in ("sd", "lower", "upper"):
            return self.members.arranged(getattr(self._all_rows, name))
        return super()._gather(name)

    def to_frame(self) -> Any:
        """One long table, with a row for each row given."""
        members, stamps = self.members, self.packed.stamps
        columns = members.key_columns(members.owners)
        if stamps is not None:
            columns[members.time_name] = self.packed.restored(stamps)
        elif members.layout != "table":
            columns["row"] = np.arange(members.starts[-1]) - members.starts[:-1].repeat(members.lengths)
        y, index = members.own["y"], None
        if members.library == "pandas":
            indices = [item.index for item in y] if isinstance(y, list) and all(hasattr(s, "iloc") for s in y) else []
            index = indices[0].append(indices[1:]) if indices else y.index if members.layout == "table" else None
        return Labels(library=members.library, index=index).frame(columns | self._all_rows.columns())


def as_fleet_estimate(
    packed: Packed, out: Estimates, loglik: np.ndarray, state_names: tuple[str, ...], failures: dict[Any, str]
) -> FleetEstimate:
    """`out` is in the caller's order, with no spare row. Its `cov` and `signal_sd` may be those of just one series."""
    members, labels = packed.members, packed.longest.labels
    out = out._replace(signal=labels.shaped(out.signal), signal_sd=labels.shaped(out.signal_sd))
    if members.layout == "array":
        shape = (len(members), members.lengths[0])
        out = Estimates(
            *(members.arranged(a) if len(a) == len(out.mean) else np.broadcast_to(a, shape + a.shape[1:]) for a in out)
        )

    def estimate_at(i: int) -> Estimate:
        mean, cov, signal, sd = (a[i if members.layout == "array" else members.rows(i)] for a in out)
        series = series_at(members, i)
        series = replace(series, labels=replace(series.labels, flat=labels.flat))
        return Estimate(mean, cov, float(loglik[i]), signal, sd, state_names, series=series)

    fields = {name: a if members.layout == "array" else members.arranged(a) for name, a in out._asdict().items()}
    gathered = fields | {"loglik": loglik, "state_names": state_names}
    return FleetEstimate(members, failures, estimate_at, gathered, packed=packed, arrays=out)
