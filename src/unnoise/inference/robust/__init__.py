"""Heavy-tailed noise for linear models: wild readings are set aside, and real jumps are followed."""

from unnoise.inference.robust.verbs import Robust, filter, fit, forecast, loglik, smooth

__all__ = ["Robust", "filter", "fit", "forecast", "loglik", "smooth"]
