"""Denoising a series with no model given: its dynamics and both noise levels are learnt from it."""

from unnoise.denoising.job import denoise
from unnoise.denoising.result import Denoised

__all__ = ["Denoised", "denoise"]
