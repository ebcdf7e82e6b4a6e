"""Learning a model while filtering with it: the dual, joint and weight filters."""

from unnoise.inference.dual.methods import Dual, Joint
from unnoise.inference.dual.training import fit_weights
from unnoise.inference.dual.verbs import filter, fit, forecast, loglik, smooth

__all__ = ["Dual", "Joint", "filter", "fit", "fit_weights", "forecast", "loglik", "smooth"]
