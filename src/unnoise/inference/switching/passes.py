"""Running the mixture kernels on one series with one indicator: their arrays, and the passes made of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from unnoise._kernels import hindsight, mixture
from unnoise._kernels.buffers import new_space
from unnoise._kernels.constants import DIFFUSE
from unnoise._kernels.lanes import WIDTH
from unnoise._kernels.mixture import Particles, Settings, Trace
from unnoise._kernels.particles import LOG_WEIGHT, MODE, NEVER, QUIET, Moments, groups_of, signal_field
from unnoise.inference import engine
from unnoise.inference.switching.method import Mixture
from unnoise.models.start import as_if_diffuse, mark_unknown
from unnoise.models.switching import Regimes, gaps_of
from unnoise.models.system import System
from unnoise.series import Series

MAX_NUMBERS = 1 << 28  # in the table of children
_KEPT = 1 << 23  # numbers of past particles held at once; the smoother filters again for the rest
MIN_FUTURES, MAX_FUTURES = 32, 256
_STACKS = System._fields.index("blocks")  # the fields before it have the shape (models, steps, entries)
_LONG_AGO = 2.0**60
_NO_TRACE = Trace(np.empty((0, 0, 0)), np.empty((0, 0), np.int32), np.empty((0, 0)), np.empty((0, 0)))


def _padded(count: int) -> int:
    return groups_of(count) * WIDTH


def _unfolded(system: System, series: Series) -> System:
    if not len(system.blocks):
        return system
    gaps, n = gaps_of(series), system.n_states
    steps = max(len(gaps), system.transition.shape[1], system.process_cov.shape[1])
    transition, process_cov = np.empty((2, 1, steps, n * n))
    mixture.unfold(new_space(n, 1, fixed=False), system, gaps, transition[0], process_cov[0])
    return system._replace(transition=transition, process_cov=process_cov)


def _equally_wide(systems: list[System]) -> list[System]:
    """Give all modes the same wide start, so that its size favours none of them."""
    if not any(system.wide.size for system in systems):
        return systems
    n, result = systems[0].n_states, []
    wide = np.max([system.wide for system in systems if system.wide.size], axis=0)
    for system in systems:
        start = system.initial_cov.copy()
        variances = start[..., :: n + 1]
        unknown = (variances >= DIFFUSE) | (system.wide > 0 if system.wide.size else False)
        own = np.where(unknown, wide, 0.0)
        variances[own > 0] = own[own > 0]
        result.append(system._replace(initial_cov=start, wide=own))
    return result


def stacked(systems: list[System]) -> System:
    """Modes as the models of one system. A stack that is shorter than another goes on with its last entry."""
    if any(system.observation_cov.shape[2] for system in systems):
        unit = np.eye(systems[0].n_sensors).ravel()
        systems = [
            s
            if s.observation_cov.shape[2]
            else s._replace(observation_cov=s.observation_var.repeat(s.n_sensors, 2) * unit)
            for s in systems
        ]
    stacks = []
    for parts in list(zip(*systems, strict=True))[:_STACKS]:
        steps = max(part.shape[1] for part in parts)
        stacks.append(
            np.concatenate([p if p.shape[1] == steps else p.take(np.arange(steps), 1, mode="clip") for p in parts])
        )
    return System._make([*stacks, np.empty((0, 3), np.int64), np.empty((len(systems), 3, 0)), np.empty((1, 1, 0))])


class Passes:
    """A model and a series, ready for the kernels."""

    def __init__(self, regimes: Regimes, series: Series, method: Mixture) -> None:
        self.series, self.method, self.readings = series, method, engine.readings_of(series)
        self.systems = _equally_wide([_unfolded(system, series) for system in regimes.systems])
        self.system, self.likeliest = stacked(self.systems), self.systems[regimes.initial.argmax()]
        self.rows, self.n, self.m, self.modes = (
            len(series.y),
            self.system.n_states,
            series.y.shape[1],
            len(regimes.initial),
        )
        self.chances = np.empty((len(regimes.transition), self.modes + 1, self.modes))  # the last row starts the chain
        self.chances[:, :-1], self.chances[:, -1] = regimes.transition, regimes.initial
        self.chain = np.log(self.chances, out=np.full(self.chances.shape, NEVER), where=self.chances > 0)
        self.fields = signal_field(self.n)
        if self.fields * self.modes * method.particles > MAX_NUMBERS:
            most = MAX_NUMBERS // (self.fields * self.modes)
            raise ValueError(
                f"particles is {method.particles}; with {self.n} states and {self.modes} modes the most is {most}"
            )
        if method.learn_noise and self.system.observation_cov.shape[2]:
            raise ValueError("learn_noise learns each sensor's own variance, so observation_cov must be diagonal")
        self.space = new_space(self.n, self.m, WIDTH)
        self.scheme = mixture.PLAIN if method.resampling == "plain" else mixture.OPTIMAL
        # Where no state outlasts its row, a particle for each mode and each row of the window is exact.
        enough = self.modes + method.window
        self.forgetful = (
            self.scheme == mixture.OPTIMAL and enough <= method.particles and not self.system.transition.any()
        )
        self.size = enough if self.forgetful else method.particles

    @property
    def exhaustive(self) -> bool:
        """Whether there is a particle for every history."""
        return self.modes ** min(self.rows, 64) <= self.method.particles

    def start(self, size: int | None = None, paths: bool = False) -> Particles:
        """Particles that have seen nothing, with room for `size` or as many as needed. They may seek best `paths`."""
        count = self.size if self.scheme == mixture.PLAIN and not paths else 1
        table = np.zeros((self.fields, _padded(size or self.size)))
        table[LOG_WEIGHT], table[MODE], table[QUIET] = NEVER, self.modes, 0.0 if paths else _LONG_AGO
        table[LOG_WEIGHT, :count] = -np.log(count)
        seed = self.method.rng * 0x2545F4914F6CDD1D % (1 << 63)
        return Particles(
            table, np.array([count, 0, seed]), np.zeros(1), np.array([[1.0], [0.0]]).repeat(self.m, axis=1)
        )

    def moments(self, rows: int) -> Moments:
        n, m = self.n, self.m
        return Moments(*(np.empty((rows, *shape)) for shape in ((n,), (n, n), (m,), (m,), (self.modes,), ())))

    def _scratch(self, slots: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slots = _padded(slots)
        return (
            np.empty((self.fields + 2 * self.m, slots)),
            np.zeros((2 + 2 * self.m, slots)),
            np.empty(2 * slots, np.int64),
        )

    def arguments(
        self,
        particles: Particles,
        start: int,
        stop: int,
        out: Moments | None = None,
        settings: Settings | None = None,
        **trace: np.ndarray,
    ) -> tuple[Any, ...]:
        """Those of the kernel `mixture.advance`. Particles that have seen nothing get the likelihood of their start."""
        method = self.method
        settings = settings or Settings(self.size, self.scheme, bool(method.learn_noise), method.window, self.forgetful)
        if self.likeliest.wide.size and not particles.counters[mixture.ROWS]:
            particles.loglik[:] = engine.loglik_of(as_if_diffuse(np.zeros((1, 3)), self.likeliest, np.zeros(1, int)))
        scratch = self._scratch(self.modes * particles.table.shape[1])
        model = (self.space, self.system, self.chain, self.readings)
        return (*model, start, stop, settings, particles, *scratch, out or self.moments(0), _NO_TRACE._replace(**trace))

    def advance(
        self,
        particles: Particles,
        start: int,
        stop: int,
        out: Moments | None = None,
        settings: Settings | None = None,
        **trace: np.ndarray,
    ) -> int:
        """Returns -1, or the row at which the filter stopped."""
        return mixture.advance(*self.arguments(particles, start, stop, out, settings, **trace))

    def loglik(self) -> float:
        particles, learn = self.start(), bool(self.method.learn_noise)
        settings = Settings(self.size, self.scheme, learn, 0, self.forgetful)
        return float(particles.loglik[0] if self.advance(particles, 0, self.rows, None, settings) < 0 else -np.inf)

    def require_possible(self, row: int) -> None:
        if row >= 0:
            raise ValueError(
                f"y is {self.series.y[row].tolist()} at row {self.series.given_row(row)}, which every mode rules out; "
                "give the modes some measurement noise (noise_sd, observation_cov), and a transition that stays bounded"
            )

    def _marked(self, out: Moments) -> Moments:
        """With infinity for the variances that are still those of a wide start."""
        if self.likeliest.wide.size:
            sd = np.sqrt(out.signal_var)
            mark_unknown(self.likeliest, out.cov, sd)
            out.signal_var[np.isinf(sd)] = np.inf
        return out

    def _factors(self, particles: Particles, rows: int) -> np.ndarray:
        """Room for the factors on the noise before each row and after the last; one row where they are not learnt."""
        return particles.noise[:1].repeat(rows + 1 if self.method.learn_noise else 1, axis=0)

    def filter(self, particles: Particles, start: int = 0) -> tuple[Moments, np.ndarray]:
        out, factors = self.moments(self.rows - start), self._factors(particles, self.rows - start)
        trace = {"noise": factors} if self.method.learn_noise else {}
        self.require_possible(self.advance(particles, start, self.rows, out, None, **trace))
        return self._marked(out), factors

    def _replayed(
        self, particles: Particles, start: int, factors: np.ndarray, lag: int
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """Blocks of rows, last first, with the particles of each row and of `lag` more."""
        length = max(_KEPT // particles.table.size, int(self.rows**0.5))
        firsts, saved = range(start, self.rows, length), []
        tables = np.empty((min(length + lag, self.rows), *particles.table.shape))
        for first in firsts:
            saved.append(Particles(*map(np.copy, particles)))
            trace = {"noise": factors[first:]} if self.method.learn_noise else {}
            trace |= {"tables": tables} if first == firsts[-1] else {}
            self.require_possible(self.advance(particles, first, min(first + length, self.rows), None, None, **trace))
        for first, before in zip(firsts[::-1], saved[::-1], strict=True):
            if first != firsts[-1]:
                self.advance(before, first, min(first + length + lag, self.rows), tables=tables)
            yield first, min(first + length, self.rows), tables

    def smooth(self, particles: Particles, start: int = 0) -> tuple[Moments, np.ndarray]:
        out, factors, lag = self.moments(self.rows), self._factors(particles, self.rows), self.method.lag
        size, slots = self.method.particles, particles.table.shape[1]
        if self.forgetful:
            size = self.modes
        elif start or not self.exhaustive:
            affordable = max(MAX_NUMBERS // (self.fields * slots), 1)
            size = min(size, max(size // 4, MIN_FUTURES), MAX_FUTURES, affordable)
        few = self.exhaustive and self.scheme == mixture.OPTIMAL and not start and not self.forgetful
        pairs = WIDTH * slots if few else size * slots
        if pairs * self.fields > 2 * MAX_NUMBERS:
            raise ValueError(f"particles is {size}, too many to smooth with plain resampling; give fewer")
        scratch, futures = self._scratch(max(pairs, size * self.modes)), np.zeros((2, self.fields, _padded(size)))
        wide = new_space(2 * self.n + 1, 3 * self.n + self.m + 1, WIDTH, fixed=False)
        model, count = (self.space, wide, self.system, self.chain, self.readings), 0
        rest: Any = (size, self.forgetful, int(particles.counters[mixture.SEED]), *scratch, self.method.window, out)
        free_from = 0 if lag is None else max(self.rows - 1 - lag, 0)  # these rows see the whole series
        for first, stop, tables in self._replayed(particles, start, factors, min(lag or 0, self.rows)):
            if stop > free_from:
                count = hindsight.look_back(
                    *model, tables, factors, first, max(first, free_from), stop, stop, futures, count, *rest
                )
            for t in range(first, min(stop, free_from)):
                hindsight.look_back(*model, tables, factors, first, t, t + (lag or 0) + 1, t + 1, futures, 0, *rest)
        return self._marked(Moments(*(part[start:] for part in out))), factors[
            start if self.method.learn_noise else 0 :
        ]

    def best_path(self, factors: np.ndarray) -> np.ndarray:
        """The most probable history of modes that a beam search finds, with these factors on the noise."""
        size = self.method.particles if self.exhaustive else max(self.method.particles // 2, MIN_FUTURES)
        size = self.modes if self.forgetful else size
        particles, ancestry = self.start(size, paths=True), np.empty((self.rows, size), np.int32)
        particles.noise[0] = factors
        settings = Settings(size, mixture.BEST_PATHS, False, 0, self.forgetful)
        self.require_possible(self.advance(particles, 0, self.rows, None, settings, ancestry=ancestry))
        table, path = particles.table, np.empty(self.rows, np.int64)
        mixture.trace_back(ancestry, table.shape[1], int((table[LOG_WEIGHT] + table[QUIET]).argmax()), path)
        return path

    def noise_var(self, out: Moments, factors: np.ndarray, start: int = 0) -> np.ndarray:
        stated = self.system.observation_var
        stated = stated if stated.shape[1] == 1 else stated[:, start:]
        average = (
            out.mode_probability @ stated[:, 0]
            if stated.shape[1] == 1
            else np.einsum("tc,ctk->tk", out.mode_probability, stated)
        )
        return np.asarray(average * factors[1:] if self.method.learn_noise else average)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, System]:
        """A path of modes, and the linear system that follows it."""
        path, rows = np.empty(self.rows, np.int64), np.arange(self.rows)
        mixture.draw_modes(self.chances.cumsum(axis=2), rng.random(self.rows), path)
        owners = [np.append(path[1:], 0)] * 3 + [path] * 4 + [path[:1]] * 2
        stacks = [
            stack[owner, np.minimum(rows[: len(owner)], stack.shape[1] - 1)][None]
            for stack, owner in zip(self.system[:_STACKS], owners, strict=True)
        ]
        return path, System._make([*stacks, self.system.blocks, self.system.rates[:1], self.systems[path[0]].wide])
