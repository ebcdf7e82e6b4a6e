"""A nonlinear model as graphs of terms, and the compiled programs that the kernels call.

Every program reads one argument vector: the filter's state, dt, a row of inputs, then the model's constants.
The filter's state is the weights that a joint filter carries, the model's own states, then any coloured noise.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise.models.matrices import split_free
from unnoise.models.settings import autocovariances
from unnoise.models.symbolic.functions import Function
from unnoise.models.symbolic.graph import Term, ancestors, arguments_of, gradients, jacobian, variables
from unnoise.models.symbolic.native import Native
from unnoise.series import Series

_PROBES = 6


class Equation:
    """Values and the covariance of the noise on them, as functions of an argument vector that starts with n states."""

    def __init__(self, values: Sequence[Term], cov: np.ndarray, n: int, angles: Sequence[int]) -> None:
        self.values, self.cov, self.n, self.size = list(values), cov, n, len(values)
        self.angles = np.array(angles, np.int64)
        self._with_partials: dict[Any, tuple[Native, np.ndarray]] = {}

    @cached_property
    def slopes(self) -> np.ndarray:
        return jacobian(self.values, self.n)

    @cached_property
    def terms(self) -> list[Term]:
        return [*self.values, *self.slopes.flat, *self.cov.flat]

    @cached_property
    def curved(self) -> int:
        """The values are linear in every state from this one on."""
        return 1 + max((i for i in arguments_of(_curves(self.values, self.n)) if i < self.n), default=-1)

    @cached_property
    def value_arguments(self) -> set[int]:
        return arguments_of(self.values)

    @cached_property
    def slope_arguments(self) -> set[int]:
        return arguments_of(self.slopes.flat)

    @cached_property
    def noise_arguments(self) -> set[int]:
        return arguments_of(self.cov.flat)

    @cached_property
    def correlated(self) -> bool:
        return any(type(term) is not float or term != 0 for term in self.cov[np.triu_indices(self.size, 1)])

    @cached_property
    def value_program(self) -> Native:
        return Native(self.values)

    @cached_property
    def linear_program(self) -> Native:
        """It writes the values, their Jacobian and the covariance, row by row."""
        return Native(self.terms, [self.size] + [self.n] * self.size)

    def partials(self, learnt: tuple[int, ...], second: bool) -> tuple[Native, np.ndarray]:
        """A program that writes what `linear_program` does and then derivatives of that, and a table of those.

        Its rows are (which output, by what): a state, or n + a position in `learnt`, which lists arguments.
        Unless `second`, only the values are differentiated.
        """
        if (learnt, second) not in self._with_partials:
            columns = {argument: column for column, argument in enumerate([*range(self.n), *learnt])}
            found = gradients(self.terms if second else self.values, columns)
            entries = [(row, columns[by], term) for row, gradient in enumerate(found) for by, term in gradient.items()]
            entries.sort(key=lambda entry: entry[:2])
            table = np.array([*(entry[:2] for entry in entries), (-1, -1)], np.int64)
            self._with_partials[learnt, second] = Native(self.terms + [entry[2] for entry in entries]), table
        return self._with_partials[learnt, second]


def _curves(terms: Sequence[Term], n: int) -> Iterator[Term]:
    """The steps in which the state enters otherwise than through sums, and products with what is independent of it."""
    varying: set[int] = set()
    for symbol in ancestors(terms):
        moving = [getattr(arg, "serial", None) in varying for arg in symbol.args]
        if any(moving) or (symbol.op == "argument" and symbol.detail < n):
            varying.add(symbol.serial)
            scaled = (symbol.op == "multiply" and not all(moving)) or (symbol.op == "divide" and not moving[1])
            if not scaled and symbol.op not in ("argument", "add", "subtract"):
                yield symbol


class Stage:
    """The equations of one filter. `carried` maps the constants that it holds as states to their prior sd.

    Such a state counts from the constant's value in the argument vector, in units of that sd.
    """

    def __init__(self, equations: "Equations", carried: dict[int, float]) -> None:
        model, self._equations = equations.model, equations
        n, m, order = model.n_states, model.n_sensors, len(model.noise_ar)
        self.own = slice(len(carried), len(carried) + n)
        self.n = size = self.own.stop + m * order
        self.first_constant = size + 1 + equations.n_inputs
        self.continuous = bool(model.derivative)
        self.kept = threading.local()  # each thread's runners
        vector = variables(self.first_constant + equations.n_constants)
        state, constants = vector[:size], vector[self.first_constant :].copy()
        for j, (place, sd) in enumerate(carried.items()):
            constants[place] = constants[place] + sd * state[j]
        count = len(model.settings.start)
        rest = np.concatenate([vector[size : self.first_constant], constants[: model.settings.n_params]])

        def call(role: str, x: np.ndarray) -> np.ndarray:
            return np.array(equations.functions[role](np.concatenate([x[self.own], rest])), object)

        def covariance(role: str, rows: int) -> np.ndarray:
            if role not in equations.functions:
                return np.asarray(model.covariances(constants[count:])[role])
            entries = call(role, state)
            square = entries.reshape(rows, rows) if len(entries) == rows * rows else _diagonal(entries)
            return np.where(np.tri(rows, dtype=bool), square.T, square)

        Q, R = np.full((size, size), 0.0, object), covariance("observation_cov", m)
        Q[self.own, self.own] = covariance("process_cov", n)
        moved, signal = state.copy(), call("observation", state)
        if self.continuous:

            def rate(x: np.ndarray) -> np.ndarray:
                return np.concatenate([np.full(len(carried), 0.0, object), call("derivative", x)])

            moved, Q = _runge_kutta(rate, state, vector[size], Q)
        else:
            moved[self.own] = call("transition", state)
        readings, quiet = signal, np.full((m, m), 0.0, object)
        if order:
            lags, newest = state[self.own.stop :].reshape(order, m), slice(self.own.stop, self.own.stop + m)
            moved[self.own.stop :] = np.concatenate([model.settings.colour(constants) @ lags, lags[:-1].ravel()])
            Q[newest, newest], R, readings = R, quiet, signal + lags[0]
        self.transition = Equation(list(moved), Q, size, [self.own.start + i for i in model.state_angles])
        if self.continuous and self.transition.curved:
            self.transition.curved = size  # over several steps a state that enters linearly feeds those that do not
        self.observation = Equation(list(readings), R, size, model.observation_angles)
        self.signal = Equation(list(signal), quiet, size, model.observation_angles) if order else self.observation

    def arguments(self, constants: np.ndarray) -> np.ndarray:
        vector = np.zeros(self.first_constant + len(constants))
        vector[self.n], vector[self.first_constant :] = self._equations.model.usual_gap, constants
        return vector

    def prior(self, constants: np.ndarray) -> np.ndarray:
        """The mean of the filter's first state above its covariance. NaN if coloured noise is not stationary."""
        model, own = self._equations.model, self.own
        prior = np.eye(self.n + 1, self.n, -1)
        prior[0, own], prior[1:][own, own] = model.initial_mean, np.minimum(model.initial_cov, DIFFUSE)
        if model.noise_ar:
            lags = autocovariances(model.settings.colour(constants))
            driving = model.covariances(constants[len(model.settings.start) :])["observation_cov"].astype(np.float64)
            prior[1:][own.stop :, own.stop :] = np.nan if lags is None else np.kron(lags, driving)
            prior[0, own.stop :] = np.nan if lags is None else 0.0
        return prior


def _diagonal(entries: np.ndarray) -> np.ndarray:
    matrix = np.full((len(entries), len(entries)), 0.0, object)
    np.fill_diagonal(matrix, entries)
    return matrix


def _runge_kutta(rate: Any, x: np.ndarray, dt: Term, Q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One classical step, and the noise gained over it by three-point Gaussian quadrature."""
    k1 = rate(x)
    k2 = rate(x + k1 * (dt / 2))
    k3 = rate(x + k2 * (dt / 2))
    k4 = rate(x + k3 * dt)
    A, gained = jacobian(list(k2), len(x)), np.full(Q.shape, 0.0, object)
    squared = A @ A
    for weight, share in ((5 / 18, 0.5 - 0.15**0.5), (8 / 18, 0.5), (5 / 18, 0.5 + 0.15**0.5)):
        flow = np.eye(len(x)) + np.asarray(A * (share * dt)) + np.asarray(squared * ((share * dt) ** 2 / 2))
        gained = gained + np.asarray((flow @ Q @ flow.T) * (weight * dt))
    return np.asarray(x + (k1 + 2.0 * (k2 + k3) + k4) * (dt / 6)), gained


class Equations:
    """The recorded functions of a `Nonlinear`, for rows of inputs with `n_inputs` columns."""

    def __init__(self, model: Any, n_inputs: int) -> None:
        self.model, self.n_inputs = model, n_inputs
        settings, n, m = model.settings, model.n_states, model.n_sensors
        self.n_constants = len(settings.start) + len(model.noise.free)
        for role, signature in model.signatures.items():
            if signature.needs("u") and not n_inputs:
                raise ValueError(f"{role} takes u; give inputs=, with one row for each reading")
        if n_inputs and not any("u" in signature.takes for signature in model.signatures.values()):
            raise ValueError("inputs= is given, but none of the model's functions has an argument named u")

        def unpack(vector: Any) -> dict[str, Any]:
            u = vector[n + 1 : n + 1 + n_inputs] if n_inputs else None
            params = None if model.params is None else settings.unpack(vector[n + 1 + n_inputs :])
            return {"x": vector[:n], "dt": vector[n], "u": u, "params": params}

        sd = np.sqrt([np.diagonal(model.initial_cov), np.diagonal(split_free(model.noise.process_cov, "")[0])])
        usable = (sd > 0) & (sd < np.inf)
        typical = np.exp(np.log(np.where(usable, sd, 1.0)).sum(axis=0) / np.maximum(usable.sum(axis=0), 1))
        typical = np.where(usable.any(axis=0) | (model.initial_mean == 0), typical, np.abs(model.initial_mean))
        gap, count = model.usual_gap, settings.n_params
        centre = np.concatenate([model.initial_mean, [gap], np.ones(n_inputs), settings.start[:count]])
        scales = np.concatenate([typical, [gap / 10], np.ones(n_inputs), settings.sizes[:count] / 10])
        probes = centre + scales * np.sin(np.arange(_PROBES)[:, None] * np.sqrt(np.arange(2, len(centre) + 2.0) + 0.3))
        shapes = {
            "transition": ((n,), model.state_angles),
            "derivative": ((n,), ()),
            "observation": ((m,), model.observation_angles),
            "process_cov": ((n * n, n), ()),
            "observation_cov": ((m * m, m), ()),
        }
        self.functions = {
            role: Function(getattr(model, role), role, signature, unpack, probes, scales, *shapes[role])
            for role, signature in model.signatures.items()
        }
        self._stages: dict[Any, Stage] = {}

    def have_changed(self) -> bool:
        return any(map(Function.has_changed, self.functions.values()))

    def stage(self, carried: dict[int, float] | None = None) -> Stage:
        key = tuple(carried.items()) if carried else ()
        if key not in self._stages:
            self._stages[key] = Stage(self, carried or {})
        return self._stages[key]

    def first_slopes(self, series: Series) -> tuple[np.ndarray, np.ndarray, float]:
        """The Jacobians of a usual step and of the sensors at the first guess, and the length of that step."""
        model, stage, n = self.model, self.stage(), self.model.n_states
        vector = stage.arguments(np.concatenate([model.settings.start, np.ones(len(model.noise.free))]))
        vector[:n] = model.initial_mean
        if series.timeline.stamps is not None:
            vector[stage.n] = series.timeline.step
        if series.inputs is not None:
            vector[stage.n + 1 : stage.first_constant] = series.inputs[0]
        F, H = (
            np.nan_to_num(e.linear_program(vector)[e.size : e.size * (1 + e.n)], posinf=0, neginf=0).reshape(-1, e.n)
            for e in (stage.transition, stage.signal)
        )
        return F[:n, :n], H[:, :n], float(vector[stage.n])
