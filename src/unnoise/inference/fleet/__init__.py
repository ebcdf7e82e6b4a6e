"""Many series at once: on vector lanes, threads, a GPU or a Dask cluster."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
