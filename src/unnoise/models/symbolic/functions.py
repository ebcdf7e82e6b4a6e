"""A user's function as part of a graph: which arguments it takes, and whether its record can be trusted."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unnoise.models.symbolic.foreign import Foreign
from unnoise.models.symbolic.graph import Term, foreign_outputs, symbols, variables
from unnoise.models.symbolic.native import Native
from unnoise.models.symbolic.tracing import flattened, lenient, record

OPTIONAL = ("params", "u", "dt")


class SlowFunctionWarning(UserWarning):
    """A model's function could not be compiled, and runs in Python."""


class Signature(NamedTuple):
    """The parameters of a function that unnoise fills, and the defaults that it has for them."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    defaults: dict[str, Any]

    @property
    def takes(self) -> tuple[str, ...]:
        return self.positional + self.keywords

    def needs(self, name: str) -> bool:
        return name in self.takes and name not in self.defaults

    def call(self, function: Callable[..., Any], named: dict[str, Any]) -> Any:
        """Arguments that are None are left to their defaults."""
        keywords = {name: named[name] for name in self.keywords if named[name] is not None}
        return function(*map(named.get, self.positional), **keywords)

    def evaluate(self, function: Callable[..., Any], named: dict[str, Any]) -> np.ndarray:
        if (result := self.call(function, named)) is None:
            raise ValueError(f"{getattr(function, '__name__', function)} returns None; it must return its values")
        return np.array(result if isinstance(result, np.ndarray) else flattened(result), np.float64).ravel()


def signature_of(function: Any, role: str, state_first: bool = True) -> Signature:
    """With `state_first` the first parameter is x, whatever it is called."""
    if not callable(function):
        raise ValueError(f"{role} is a {type(function).__name__}; give a function of the state, such as lambda x: x")
    try:
        given = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in
        return Signature(("x",), (), {})
    if state_first and not given:
        raise ValueError(f"{role} takes no arguments; its first must be the state")
    positional, keywords, defaults = ["x"] * state_first, list[str](), {}
    for parameter in given[state_first:]:
        if parameter.name in OPTIONAL or (parameter.name == "x" and not state_first):
            (positional if parameter.kind == parameter.POSITIONAL_ONLY else keywords).append(parameter.name)
            if parameter.default is not parameter.empty:
                defaults[parameter.name] = parameter.default
        elif parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR"):
            raise ValueError(
                f"{role} has an argument {parameter.name!r}; after the state it may take only params, u and dt, "
                "by those names"
            )
    return Signature(tuple(positional), tuple(keywords), defaults)


class Function:
    """`unpack` turns an argument vector into x, params, u and dt by name.

    `probes` are argument vectors at which the record is compared with the function itself. `sizes` are the numbers
    of entries that it may return, and `angles` those entries that are angles.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        signature: Signature,
        unpack: Callable[[Any], dict[str, Any]],
        probes: np.ndarray,
        scales: np.ndarray,
        sizes: Sequence[int],
        angles: Sequence[int] = (),
    ) -> None:
        self._function, self._signature, self._unpack = function, signature, unpack
        self._foreign: Foreign | None = None
        with np.errstate(all="ignore"):
            first = self._evaluate(probes[0])
            if len(first) not in sizes:
                raise ValueError(f"{role} returns {len(first)} values; it must return {' or '.join(map(str, sizes))}")
            answers = [(probe, answer) for probe in probes if (answer := self._attempt(probe)) is not None]
            if not np.array_equal(first, answers[0][1], equal_nan=True):
                raise ValueError(
                    f"{role} gives different answers to the same arguments; leave the noise out of it, "
                    "and pass anything that changes through inputs="
                )
        probe, answer = next((pair for pair in answers[::-1] if np.isfinite(pair[1]).all()), answers[0])
        self._witness = probe, answer.tobytes()
        try:
            self._lenient = lenient(function)
            self._verify(answers, len(scales))
        except Exception as error:
            reason = str(error).partition("\n")[0]
            self._foreign = Foreign(self._evaluate, len(first), scales, angles)
            warnings.warn(
                f"{role} cannot be compiled ({reason}), so it runs in Python, with derivatives by differences: "
                "as right, but hundreds of times slower",
                SlowFunctionWarning,
                stacklevel=2,
            )

    def _evaluate(self, arguments: np.ndarray) -> np.ndarray:
        return self._signature.evaluate(self._function, self._unpack(arguments.copy()))

    def _attempt(self, arguments: np.ndarray) -> np.ndarray | None:
        try:
            return self._evaluate(arguments)
        except Exception:  # a probe may lie outside the function's domain
            return None

    def _verify(self, answers: list[tuple[np.ndarray, np.ndarray]], count: int) -> None:
        compiled = Native(self(variables(count)))
        size = np.fmax.reduce([np.abs(answer) for _, answer in answers])
        for probe, answer in answers:
            if np.any(~(np.abs(compiled(probe) - answer) <= 1e-9 * size) & np.isfinite(answer)):
                raise TypeError("it behaves differently when its steps are recorded")

    def __call__(self, arguments: np.ndarray) -> list[Term]:
        """The function's values at a vector of terms."""
        if self._foreign:
            return foreign_outputs(self._foreign, (), list(arguments))
        return record(lambda: self._signature.call(self._lenient, self._unpack(symbols(arguments.copy()))))

    def has_changed(self) -> bool:
        """Whether the function now answers differently, as when a global that it reads was reassigned."""
        probe, answer = self._witness
        return self._evaluate(probe).tobytes() != answer
