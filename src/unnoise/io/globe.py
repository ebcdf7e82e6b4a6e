"""Latitude and longitude as metres north and east, and back."""

from dataclasses import dataclass

import numpy as np

_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84


def metres_per_degree(latitude: np.ndarray | float) -> np.ndarray:
    """The lengths of a degree of latitude and of longitude, along the last axis."""
    angle = np.radians(latitude)
    w = np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(angle) ** 2)
    return np.radians(_RADIUS) * np.stack([(1 - _ECCENTRICITY_SQUARED) / w**3, np.cos(angle) / w], axis=-1)


def are_degrees(position: np.ndarray) -> bool:
    """Whether rows of (latitude, longitude) are in degrees, a few wild ones apart."""
    return bool(np.all(np.nanquantile(np.abs(position), 0.9, axis=0) <= (90, 360)))


@dataclass(frozen=True, eq=False)
class Chart:
    """A flat map that is true to scale at the middle of a track, and has no edge at the date line."""

    middle: np.ndarray
    west: float  # longitudes are written from here to 360 degrees further east

    @classmethod
    def of(cls, position: np.ndarray) -> "Chart":
        latitude, longitude = position.T
        angle = np.radians(longitude)
        middle = np.degrees(np.arctan2(np.nanmedian(np.sin(angle)), np.nanmedian(np.cos(angle))))
        west = 0.0 if np.nanmin(longitude) >= 0 and np.any((longitude > 180) & (longitude <= 360)) else -180.0
        return cls(np.array([np.clip(np.nanmedian(latitude), -89.99, 89.99), middle]), west)

    @property
    def scale(self) -> np.ndarray:
        return metres_per_degree(self.middle[0])

    def metres(self, position: np.ndarray) -> np.ndarray:
        offsets = position - self.middle
        east, seen = (offsets[:, 1] + 180) % 360 - 180, ~np.isnan(offsets[:, 1])
        if np.quantile(np.abs(east[seen]), 0.9) > 90:  # the track goes round the world
            east[seen] = np.unwrap(east[seen], period=360)
        return np.column_stack([offsets[:, 0], east]) * self.scale

    def degrees(self, metres: np.ndarray) -> np.ndarray:
        latitude, longitude = (metres / self.scale + self.middle).T
        return np.column_stack([np.clip(latitude, -90, 90), (longitude - self.west) % 360 + self.west])

    def speed(self, metres: np.ndarray, t: np.ndarray, fixes: np.ndarray, jumps: np.ndarray) -> np.ndarray:
        """Speed over the ground along a path, from its slope at the rows with a new fix. A jump is no motion."""
        rows = np.flatnonzero(fixes)
        rows = rows[np.unique(t[rows], return_index=True)[1]]
        stretches = [
            part for part in np.split(rows, np.flatnonzero(np.diff(np.cumsum(jumps)[rows])) + 1) if len(part) > 1
        ]
        if not stretches:
            return np.zeros(len(t))
        rows = np.concatenate(stretches)
        velocity = np.vstack([np.gradient(metres[part], t[part], axis=0) for part in stretches])
        velocity *= metres_per_degree(self.degrees(metres[rows])[:, 0]) / self.scale
        return np.asarray(np.interp(t, t[rows], np.hypot(*velocity.T)))
