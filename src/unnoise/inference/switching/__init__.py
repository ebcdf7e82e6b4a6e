"""The verbs for switching models, by the mixture Kalman filter."""

from unnoise.inference.switching.fitting import fit, fit_pooled
from unnoise.inference.switching.method import Mixture
from unnoise.inference.switching.results import ModeEstimate, ModeSimulation
from unnoise.inference.switching.verbs import advance, filter, forecast, loglik, simulate, smooth, start

__all__ = [
    "Mixture",
    "ModeEstimate",
    "ModeSimulation",
    "advance",
    "filter",
    "fit",
    "fit_pooled",
    "forecast",
    "loglik",
    "simulate",
    "smooth",
    "start",
]
