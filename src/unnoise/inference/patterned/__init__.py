"""Intricate seasons: their shape is measured and taken out, and a forecast adds it to that of the rest."""

from unnoise.inference.patterned.verbs import fit, forecast

__all__ = ["fit", "forecast"]
