"""The entry point of blind separation."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from unnoise.separation.channels import Channels, screen
from unnoise.separation.counting import count_sources
from unnoise.separation.demixer import Demixer, sweeps_for
from unnoise.separation.found import Found, arrangement
from unnoise.separation.gaussianity import too_gaussian
from unnoise.separation.ica import SOLVERS
from unnoise.separation.matrices import inverse
from unnoise.separation.progress import Progress
from unnoise.separation.result import Separation, source_names
from unnoise.separation.search import Search
from unnoise.separation.theory import pair_determinants
from unnoise.series import Labels, as_floats, as_table


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; give {' or '.join(map(repr, choices))}")


def _checked_shapes(shape: Any, method: str, solver: str) -> np.ndarray | None:
    if method != "ica" and (shape is not None or solver != "quasi-newton"):
        raise ValueError("shape and solver are settings of plain ICA; give method='ica' with them")
    if shape is None:
        return None
    shapes = as_floats(shape, "shape")
    if shapes.ndim > 1 or not shapes.size or not np.all((shapes >= 0.3) & (shapes <= 12)) or np.sum(shapes == 2) > 1:
        raise ValueError(f"shape is {shape}; give one number or one for each source, from 0.3 to 12")
    if shapes.size == 1 and shapes == 2:
        raise ValueError("shape is 2, and Gaussian sources cannot be separated; give another, or none to learn it")
    return shapes.ravel()


def _checked_count(n_sources: Any, shapes: np.ndarray | None, channels: Channels) -> int | None:
    rank = len(channels.kept)
    if shapes is not None and len(shapes) > 1:
        if n_sources not in (None, len(shapes)):
            raise ValueError(f"shape has {len(shapes)} entries, but n_sources is {n_sources}")
        n_sources = len(shapes)
    if n_sources is not None and not (isinstance(n_sources, int | np.integer) and 1 <= n_sources <= rank):
        aside = "".join(f"; {name}: {reason}" for name, reason in channels.set_aside.items())
        raise ValueError(f"n_sources is {n_sources!r}; give a whole number from 1 to {rank}, the rank of X{aside}")
    return None if n_sources is None else int(n_sources)


def _crosstalk(kappas: np.ndarray, gaussian: list[int], rows: int) -> np.ndarray:
    """Each source's error from the limited number of samples: the Cramer-Rao floor, until that is out of reach."""
    floor = kappas / rows / pair_determinants(np.maximum(kappas, 1 + 1e-6))
    if len(gaussian) > 1:
        floor[np.ix_(gaussian, gaussian)] = (1 - np.eye(len(gaussian))) / len(gaussian)
    return np.asarray(-np.expm1(-np.minimum(floor, 0.5).sum(1)))


def _described(
    search: Search, found: Found, channels: Channels, table: np.ndarray, labels: Labels, posterior: bool
) -> Separation:
    """The separation in the channels' own units, as yet without sources."""
    whitening, kept, expansion, n = search.whitening, channels.kept, channels.expansion, len(found.demixing)
    colouring, sizes = inverse(whitening), found.sizes()
    mixing = colouring @ found.mixing * sizes
    order, signs = arrangement(mixing / np.sqrt(channels.cov.diagonal())[:, None])
    found, sizes = found.arranged(order, signs), sizes[order]
    linear = found.demixing @ whitening
    precision = whitening.T @ found.precision(search.sensors) @ whitening
    mixtures = found.mixtures if posterior else None
    sweeps = 0 if mixtures is None else sweeps_for(found.error, found.kappas)
    demixing = np.zeros((n, table.shape[1]))
    demixing[:, kept] = linear / sizes[:, None]

    gaussian = too_gaussian(search.non_gaussianity(found.demixing))
    return Separation(
        sources=np.empty((0, n)),
        mixing=expansion @ mixing.take(order, 1) * signs,
        demixing=demixing,
        noise_cov=expansion * (found.noise * search.noise_units) @ expansion.T,
        mean=channels.mean,
        error_var=np.empty(0),
        set_aside=channels.set_aside,
        too_gaussian=tuple(gaussian) if len(gaussian) > 1 else (),
        noise_modelled=found.mixtures is not None,
        converged=found.converged,
        readings=table,
        labels=labels,
        demixer=Demixer(kept, channels.mean[kept], linear, found.error, precision, mixtures, 1 / sizes, sweeps),
        crosstalk=_crosstalk(found.kappas, gaussian, search.blocks.rows),
    )


def _warn(found: Separation) -> None:
    if found.too_gaussian:
        warnings.warn(
            f"{', '.join(source_names(found.too_gaussian))} are too nearly Gaussian to be told apart, and may still "
            "be mixed with each other; more samples or less noise may help",
            stacklevel=3,
        )
    if not found.converged:
        warnings.warn("the separation did not converge; try fewer sources, or another rng", stacklevel=3)


def separate(
    X: Any,
    n_sources: int | None = None,
    *,
    method: Literal["noisy", "ica"] = "noisy",
    output: Literal["posterior", "linear"] = "posterior",
    shape: Any = None,
    solver: Literal["quasi-newton", "natural-gradient"] = "quasi-newton",
    names: Sequence[str] | None = None,
    rng: int | np.random.Generator | None = 0,
    progress: bool = True,
) -> Separation:
    """Recover independent sources s from readings X[t] = mean + A s[t] + noise, of shape (samples, channels).

    A, the density of each source and the noise variance of each sensor are learnt by maximum likelihood, and so is
    the number of sources unless it is given. NaN means missing. The sources are posterior means, or with
    `output="linear"` those of the Wiener filter. `names` labels the channels of a plain array.

    `method="ica"` is plain KL-divergence ICA, which assumes noiseless sensors. Its scores are generalised Gaussian,
    with a `shape` (1 is Laplace, large is uniform) that is learnt for each source unless it is given.
    """
    _check_choice("method", method, ("noisy", "ica"))
    _check_choice("output", output, ("posterior", "linear"))
    _check_choice("solver", solver, SOLVERS)
    shapes = _checked_shapes(shape, method, solver)
    table, labels = as_table(X, "X")
    if names is not None:
        if len(names) != table.shape[1]:
            raise ValueError(f"names has {len(names)} entries; give one for each of the {table.shape[1]} channels")
        labels = replace(labels, names=tuple(map(str, names)))
    generator = np.random.default_rng(rng)
    channels, rows = screen(table, labels.names, generator)
    n = _checked_count(n_sources, shapes, channels)
    with Progress(progress) as bar:
        search = Search(channels, rows, generator, bar)
        del rows
        n = n or count_sources(search, channels.read)
        shapes = None if shapes is None else np.broadcast_to(shapes, n)
        found = search.noisy(n) if method == "noisy" else search.plain(n, shapes, SOLVERS[solver])
        result = _described(search, found, channels, table, labels, posterior=output == "posterior")
    del search  # and its copy of the samples, before the sources take their room
    result = result.of_table(table, labels, progress)
    _warn(result)
    return result
