"""Any of the nonlinear methods, fed one row at a time."""

from typing import Any

import numpy as np

from unnoise.inference.dual.running import Learner
from unnoise.inference.dual.starting import learnable
from unnoise.inference.nonlinear.running import Runner, State, Track, as_rows
from unnoise.models.autoregression import NeuralAutoregression
from unnoise.models.base import Model
from unnoise.models.matrices import split_free
from unnoise.series import prepare


class Stream:
    """A model and a method. The `State` that `start` gives is plain arrays, to copy or save at will.

    Rows fed one at a time give what the batch filter gives, wherever that takes no first guess from the readings.
    """

    def __init__(self, model: Model, method: Any = None, n_inputs: int = 0) -> None:
        inputs = np.ones((1, n_inputs)) if n_inputs else None
        self._blank = prepare(np.full((1, model.n_sensors), np.nan), inputs=inputs)
        found = learnable(model, self._blank, method) if getattr(method, "learns", False) else None
        self._given: Any = found[0] if found else model
        self.functions = self._given.general(self._blank)
        if found:
            _require_guesses(model, self.functions)
        plain = None if getattr(method, "learns", False) else method
        self._runner = Learner(self.functions, found[1], n_inputs) if found else Runner(self.functions, plain, n_inputs)

    def start(self) -> State:
        runner = self._runner
        return runner.start(runner.first_constants(self._blank)) if isinstance(runner, Learner) else runner.start()

    def advance(
        self, state: State, y: np.ndarray, dt: float | None = None, error_var: Any = None, inputs: Any = None
    ) -> tuple[Track, dict[str, float]]:
        """Move `state` on by one row, `dt` after the last. Returns its estimate, and the values learnt so far."""
        y, error_var, inputs = (None if a is None else np.reshape(a, (1, -1)) for a in (y, error_var, inputs))  # type: ignore[assignment]
        rows = as_rows(y, self.functions.usual_gap if dt is None else dt, error_var, inputs)
        if isinstance(self._runner, Runner):
            return self._runner.filter(state, rows), {}
        course = self._runner.filter(state, rows)
        return course.track, dict(zip(self._runner.names, course.values[0].tolist(), strict=True))

    def learnt(self, state: State) -> Any:
        """The model with the values learnt so far."""
        if isinstance(self._runner, Runner):
            return self._given
        return self._given.updated(self.functions.with_constants(self._runner.constants(state)))


def _require_guesses(model: Model, functions: Any) -> None:
    """A stream has no readings yet from which to take the units of what is free."""
    if isinstance(model, NeuralAutoregression) and model.weights is None and None in (model.centre, model.scale):
        raise ValueError("give the model centre= and scale= (the signal's rough mean and sd), or fit it first")
    for name in ("process_cov", "observation_cov"):
        if any(not free.start for free in split_free(getattr(functions.noise, name), name)[1].values()):
            raise ValueError(f"{name} has a free entry without a first guess; give one with Free(start)")
