"""Forecasts of series with an intricate season: its shape is measured, taken out, and added to the rest's forecast."""

from unnoise.inference.patterned.verbs import fit, forecast

__all__ = ["fit", "forecast"]
