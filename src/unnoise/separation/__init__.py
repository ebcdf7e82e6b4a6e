"""Blind source separation that models sensor noise, with the demixers, theory and scores for a known mixture."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
