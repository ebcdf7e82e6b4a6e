"""Choosing a model from the readings alone."""

from unnoise.inference.selection.automatic import forecast_automatically, smooth_automatically
from unnoise.inference.selection.search import Selection, select_model

__all__ = ["Selection", "forecast_automatically", "select_model", "smooth_automatically"]
