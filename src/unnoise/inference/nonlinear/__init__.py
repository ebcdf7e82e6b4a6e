"""The extended, iterated and unscented filters and smoothers."""

from unnoise.inference.nonlinear.methods import Extended, Unscented
from unnoise.inference.nonlinear.verbs import filter, fit, forecast, loglik, sample_paths, simulate, smooth

__all__ = ["Extended", "Unscented", "filter", "fit", "forecast", "loglik", "sample_paths", "simulate", "smooth"]
