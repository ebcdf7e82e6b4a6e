"""The drifting mean and variance of a process, with the known measurement error taken out."""

from unnoise.moments.batch import track_moments
from unnoise.moments.result import Moments
from unnoise.moments.stream import OnlineMoments

__all__ = ["Moments", "OnlineMoments", "track_moments"]
