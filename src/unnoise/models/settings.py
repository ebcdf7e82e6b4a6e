"""A nonlinear model's `params` and `noise_ar` as one vector, and back in the shapes that the user gave."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unnoise.models.matrices import require_finite, split_free
from unnoise.models.parameters import Unknown

_WEIGHTS = 8  # an array longer than this holds weights of one kind, which share a typical size


class Settings:
    """`start` holds every entry, with first guesses for the free ones, and `sizes` a typical size of each."""

    def __init__(self, params: Any, noise_ar: tuple[Any, ...]) -> None:
        self._keys = list(params) if isinstance(params, Mapping) else None
        groups = [] if params is None else [("params", params)] if self._keys is None else list(params.items())
        self._parts: list[tuple[slice, tuple[int, ...]]] = []
        names, start, sizes, places = list[str](), list[float](), list[float](), list[int]()
        for group, (key, value) in enumerate([*groups, ("noise_ar", np.array(noise_ar, object))]):
            numbers, free = split_free(value, str(key))
            require_finite(numbers, str(key))
            self._parts.append((slice(len(start), len(start) + numbers.size), numbers.shape))
            for place in np.ndindex(numbers.shape):
                label = f"{key}{list(place) or ''}"
                if place in free:
                    guess, label = free[place].start, free[place].name or label
                    numbers[place] = float(group < len(groups)) if guess is None else guess
                    places.append(len(names))
                names.append(label)
            size = np.abs(numbers.ravel())
            size = np.full(size.size, np.sqrt(np.mean(size**2))) if size.size > _WEIGHTS else size
            start += numbers.ravel().tolist()
            sizes += np.where(size > 0, size, 1.0).tolist() if group < len(groups) else [0.5] * size.size
        if len(set(names)) < len(names):
            raise ValueError("two entries of params share a name; use one entry twice in the function instead")
        self.names, self.start, self.sizes = tuple(names), np.array(start), np.array(sizes)
        self.free_places = np.array(places, np.int64)
        self.free = tuple(names[place] for place in places)
        self.n_params = self._parts[-1][0].start

    def unpack(self, vector: Any) -> Any:
        """`params` with its entries taken from a vector of numbers or symbols."""
        values = [vector[part].reshape(shape) if shape else vector[part.start] for part, shape in self._parts[:-1]]
        if self._keys is None:
            return values[0] if values else None
        return dict(zip(self._keys, values, strict=True))

    def colour(self, vector: Any) -> Any:
        """The entries that are `noise_ar`."""
        return vector[self._parts[-1][0]]

    def unknowns(self) -> list[Unknown]:
        return [Unknown(self.names[i], "real", self.start[i], self.sizes[i]) for i in self.free_places]

    def require_stationary_noise(self) -> None:
        if autocovariances(self.colour(self.start)) is None:
            raise ValueError(
                f"noise_ar is {self.colour(self.start).tolist()}, which makes the noise grow without bound; "
                "a single coefficient must lie between -1 and 1"
            )


def autocovariances(coefficients: np.ndarray) -> np.ndarray | None:
    """The covariance of p consecutive values of an AR(p) driven by unit variance; None if it is not stationary."""
    p = len(coefficients)
    if not p:
        return np.empty((0, 0))
    companion = np.vstack([coefficients, np.eye(p)[:-1]])
    if not np.abs(np.linalg.eigvals(companion)).max() < 1:
        return None
    return np.linalg.solve(np.eye(p * p) - np.kron(companion, companion), np.eye(p * p)[0]).reshape(p, p)
