"""When a series changed, with no penalty to tune."""

from unnoise.changes.job import changepoints
from unnoise.changes.result import Changes

__all__ = ["Changes", "changepoints"]
