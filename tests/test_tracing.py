"""Users' functions, however they are written, give their own values and exact derivatives."""

import math
import warnings
from math import cos

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference.nonlinear import slopes
from scipy import special

import unnoise as un
from unnoise.models.symbolic.functions import SlowFunctionWarning
from unnoise.models.symbolic.graph import RULES, variables
from unnoise.models.symbolic.native import Native

W = np.random.default_rng(0).normal(size=(12, 2))


def filled_in(x):
    out = np.zeros(2)
    out[0] = math.sin(x[0]) + cos(float(x[1]))
    out[1:] += helper(x)
    return out


def helper(x):
    rotation = np.eye(2)
    rotation[0, 1] = x[0]
    return (rotation @ np.asarray(x, dtype=float))[0]


def in_place(x):
    x[0] += x[1] ** 2
    x *= 0.5
    return x


def bounce(x):
    if x[0] < 0 and x[1] < 0:
        return np.array([-x[0], -0.8 * x[1]])
    return [np.sqrt(x[0]) if x[0] > 0 else x[0], max(x[1], 0.2)]


def halving(x):
    value = x[0]
    while abs(value) > 0.1:
        value = value / 2
    return np.array([value, x[1]])


def guarded(x):
    if x[0] > 100:
        raise ValueError("out of range")
    return x**2


def type_aware(x):
    return x * (2 if isinstance(x[0], float) else 3)


class Spring:
    stiffness = 2.0

    def __call__(self, x):
        return np.array([x[1], -self.stiffness * math.sin(x[0])])


TRACED = {
    "object": Spring(),
    "filled in": filled_in,
    "in place": in_place,
    "branches": bounce,
    "where": lambda x: np.where(x > 0, np.log(np.abs(x)), x**3),
    "relu": lambda x: W.T @ np.maximum(W @ x, 0),
    "clip": lambda x: np.clip(x, -0.5, 0.5) + x.clip(0, 1) * np.sign(x),
    "norm": lambda x: x * np.linalg.norm(x) + np.sum(x**2) + x.dot(x) + np.mean(x),
    "solve": lambda x: np.linalg.solve(np.array([[x[0], 2], [3, x[1]]]), x) + np.linalg.inv(np.diag(x + 5))[0],
    "stacked": lambda x: np.concatenate([np.hstack([x[1]]), np.r_[x[0] % 0.7]]) + np.roll(x, 1) + np.cumsum(x),
    "list": lambda x: [2 ** x[0], np.abs(x[1]) ** 1.7],
    "mask product": lambda x: (x > 0) * x + special.expit(x),
    "column": lambda x: (np.outer(x, x) @ x.reshape(2, 1)).T,
    "cross": lambda x: np.cross(np.append(x, 1.0), [x[1], 2.0, x[0]])[:2],
    "empty like": lambda x: np.zeros_like(x) + np.array([x[1], x[0]], dtype=float) ** 2,
}
FOREIGN = {
    "special": lambda x: special.erf(x),
    "table": lambda x: np.interp(x, [-3, 0, 3], [0, 1, 5]),
    "index": lambda x: x * W[int(abs(x[0]) * 3)],
    "loop": halving,
    "raises": guarded,
    "type aware": type_aware,
}


@pytest.mark.parametrize("name", [*TRACED, *FOREIGN])
def test_values_and_slopes_on_every_branch(name):
    f = (TRACED | FOREIGN)[name]
    model = un.Nonlinear(f, lambda x: x, np.eye(2), np.eye(2), [0.3, 0.4], np.eye(2))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        program = model.equations().stage().transition.linear_program
        model.equations()
    assert [w.category for w in said] == [SlowFunctionWarning] * (name in FOREIGN)
    for x in np.random.default_rng(1).normal(size=(20, 2)):
        out = program(np.append(x, 1.0))
        assert_allclose(out[:2], np.ravel(f(x.copy())), rtol=1e-12, atol=1e-14)
        assert_allclose(out[2:6].reshape(2, 2), slopes(lambda x: np.ravel(f(x)), x), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "name", [name for name in RULES if hasattr(np, name) and "bitwise" not in name and name not in ("clip", "invert")]
)
def test_each_operation_against_numpy(name):
    ufunc = getattr(np, name)

    def f(x):
        return np.array([ufunc(*x[: ufunc.nin])]) * 1.0

    x = np.array([1.3 if name == "arccosh" else 0.37, 0.81])
    out = un.Nonlinear(lambda x: x, f, np.eye(2), 1, x).equations().stage().observation.linear_program(np.append(x, 1))
    assert_allclose(out[:3], [*f(x), *slopes(f, x)[0]], rtol=1e-7, atol=1e-9)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(*[st.one_of(st.floats(-3, 3), st.floats(-1e150, 1e150))] * 2)
def test_the_inline_arctangent(y, x):
    expected = math.atan2(y, x)
    assert abs(Native([np.arctan2(*variables(2))])(np.array([y, x]))[0] - expected) <= 3 * math.ulp(expected)


@pytest.mark.parametrize("method", [un.Extended(), un.Unscented(), un.Dual(), un.Joint()])
@pytest.mark.parametrize("role", ["transition", "derivative"])
def test_a_foreign_function_filters_like_its_compiled_twin(method, role):
    def model(sine):
        rest = {"process_cov": 0.1, "observation_cov": 0.2, "initial_mean": [0.5], "initial_cov": 1.0, "dt": 0.3}
        return un.Nonlinear(**{role: lambda x, params: -params * sine(x)}, observation=lambda x: x, params=0.8, **rest)

    y = un.simulate(model(np.sin), 25).y
    with pytest.warns(SlowFunctionWarning, match=role):
        slow = un.smooth(model(lambda x: special.sindg(np.degrees(x))), y, method=method)
    assert_allclose(slow.mean, un.smooth(model(np.sin), y, method=method).mean, atol=1e-5)


def test_an_error_in_a_foreign_function_reaches_the_caller():
    model = un.Nonlinear(guarded, lambda x: x, 1.0, 1.0, [2.0], 1.0)
    with pytest.warns(SlowFunctionWarning), pytest.raises(ValueError, match="out of range"):
        un.filter(model, np.full(9, np.nan))
    assert np.isfinite(un.filter(model, [1.0, 1.0]).mean).all()


def test_a_reassigned_outer_value_is_not_frozen():
    gain = 0.5
    model = un.Nonlinear(lambda x: gain * x, lambda x: x, 1.0, 1.0, [1.0], 1.0)
    assert un.filter(model, [np.nan] * 2).mean[1, 0] == 0.5
    gain = 0.25
    assert un.filter(model, [np.nan] * 2).mean[1, 0] == 0.25


def test_drag_at_rest_has_a_finite_slope():
    model = un.Nonlinear(
        lambda v: v - 0.1 * np.linalg.norm(v) * v, lambda v: v, np.eye(2), np.eye(2), [0, 0], np.eye(2)
    )
    assert_allclose(un.filter(model, np.full((2, 2), np.nan)).cov[1], 2 * np.eye(2))
