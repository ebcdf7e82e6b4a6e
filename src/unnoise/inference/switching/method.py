"""The settings of the mixture Kalman filter."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from unnoise.models.parameters import checked_count

MAX_PARTICLES = 1 << 17


@dataclass(frozen=True)
class Mixture:
    """The mixture Kalman filter: each of `particles` is a Kalman filter that follows one history of modes.

    `resampling` is "optimal" (Fearnhead and Clifford; exact while all histories fit) or "plain" (Chen and Liu).
    With `lag`, `smooth` looks only that many rows ahead. With `learn_noise`, each sensor's noise variance is
    learnt on the way, starting from the model's. `window` is the number of rows that `recent_change` looks back.
    """

    particles: int = 100
    resampling: str = "optimal"
    lag: int | None = None
    learn_noise: bool = False
    window: int = 10
    rng: Any = 0

    family: ClassVar[str] = "switching"

    def __post_init__(self) -> None:
        for name, least in (("particles", 1), ("window", 1), ("lag", 0)):
            if name != "lag" or self.lag is not None:
                object.__setattr__(self, name, checked_count(getattr(self, name), name, least))
        if self.particles > MAX_PARTICLES:
            raise ValueError(f"particles is {self.particles}; the most is {MAX_PARTICLES}")
        if self.resampling not in ("optimal", "plain"):
            raise ValueError(f'resampling is {self.resampling!r}; give "optimal" or "plain"')
        seed = self.rng if isinstance(self.rng, int | np.integer) else np.random.default_rng(self.rng).integers(1 << 53)
        object.__setattr__(self, "rng", checked_count(seed, "rng", 0))
