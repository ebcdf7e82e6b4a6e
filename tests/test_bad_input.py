"""Mistakes in models and readings get an error that names the argument and the row."""

import numpy as np
import pytest

import unnoise as un

LEVEL, Y, EYE = un.local_level(1, 1), np.arange(5.0), np.eye(2)


def linear(**changes):
    return un.LinearGaussian(
        **{"transition": EYE, "observation": [[1, 0]], "process_cov": EYE, "observation_cov": 1} | changes
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linear(transition=np.ones((2, 3))), r"transition has shape \(2, 3\)"),
        (lambda: linear(observation=[[1, 0, 0]]), r"observation has shape \(1, 3\)"),
        (lambda: linear(observation_cov=-1), r"observation_cov\[0, 0\] is -1"),
        (lambda: linear(process_cov=[[1, 0.5], [0, 1]]), "process_cov is not symmetric"),
        (lambda: linear(process_cov=[EYE, [[1e-20, 2e-20], [2e-20, 1e-20]]]), "process_cov at step 1 is not positive"),
        (lambda: linear(transition=[[1, np.nan], [0, 1]]), r"transition\[0, 1\] is nan"),
        (lambda: linear(initial_cov=[[-np.inf, 0], [0, 1]]), "initial_cov"),
        (lambda: linear(initial_mean=[1, 2, 3]), "initial_mean has shape"),
        (lambda: un.smooth(linear(transition=[EYE] * 3), Y), "transition is a stack of 3 steps; 5 rows need 4 or 5"),
        (lambda: un.smooth(linear(), Y, times=Y**2), "unevenly spaced"),
        (lambda: un.smooth(linear(control=[1, 0]), Y), "inputs= has none"),
        (lambda: un.local_level(noise_sd=-2), "noise_sd is -2"),
        (lambda: un.local_level(1, 1) + un.seasonal(4, 1, 2), "one measurement noise"),
        (lambda: un.autoregressive(5000), "5000 states"),
        (lambda: un.seasonal(0), "period is 0"),
        (lambda: un.smooth(un.seasonal(1, 1, 1), Y), "at most 0 harmonics"),
        (lambda: un.smooth(un.regression(np.ones(4), noise_sd=1), Y), "X of regression"),
        (lambda: un.smooth(un.local_level(), Y), "drift_sd, noise_sd free"),
        (lambda: un.smooth(LEVEL, []), "y is empty"),
        (lambda: un.smooth(LEVEL, [1, 2, np.inf]), "y is inf at row 2"),
        (lambda: un.smooth(LEVEL, ["a", "b"]), "y must be an array of real numbers"),
        (lambda: un.smooth(LEVEL, Y * 1j), "y must be an array of real numbers"),
        (lambda: un.smooth(LEVEL, np.ones((5, 2))), r"y has shape \(5, 2\) but the model has 1"),
        (lambda: un.smooth(LEVEL, Y, times=[1, 2]), "times has 2 entries"),
        (lambda: un.smooth(LEVEL, Y, times=[1, 2, np.nan, 4, 5]), "times is nan at row 2"),
        (lambda: un.smooth(LEVEL, Y, error_sd=[1, 1, 1, -1, 1]), "error_sd is -1.0 at row 3"),
        (lambda: un.smooth(un.local_level(0, 0), [1, 1, 2]), "y is 2.0 at row 2, which the model rules out"),
        (lambda: un.smooth(linear(transition=[[1, 0], [0, 9]], initial_cov=EYE), np.ones(500)), "overflows"),
        (lambda: un.fit(un.local_trend(), Y[:3]), "too few readings"),
        (lambda: un.fit(un.local_level(), Y * np.nan), "too few readings"),
        (lambda: un.forecast(LEVEL, Y), "either steps="),
        (lambda: un.forecast(LEVEL, Y, -1), "steps is -1"),
        (lambda: un.select_model([Y, Y]), "several series"),
        (lambda: un.select_model([1.0, np.nan, 2.0]), "at least 3"),
    ],
)
def test_the_error_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_models_and_readings_are_left_alone():
    F, y = np.eye(2), np.array([3.0, np.nan, 1.0])
    model = linear(transition=F)
    F[0, 0] = 5
    un.smooth(model, y)
    assert model.transition[0, 0] == 1
    assert y.flags.writeable
    assert np.isnan(y[1])
    with pytest.raises(ValueError, match="read-only"):
        model.transition[0, 0] = 2
