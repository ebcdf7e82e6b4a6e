"""Many series at once: on vector lanes, threads, a GPU or a Dask cluster."""

from unnoise.inference.fleet.each import map_series
from unnoise.inference.fleet.results import FailedSeriesWarning, FleetResult

__all__ = ["FailedSeriesWarning", "FleetResult", "map_series"]
