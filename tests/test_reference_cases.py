"""The filter, smoother and fit against answers worked out elsewhere."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from outside import shared, shared_files

import unnoise as un
from unnoise.inference.engine import any_size

MATRICES = ("transition", "observation", "process_cov", "observation_cov", "initial_mean", "initial_cov")


def worst_error(estimate, mean, cov):
    """In posterior standard deviations, over the rows that have an answer."""
    mean, cov = np.array(mean, float), np.array(cov, float)
    rows = np.isfinite(mean).all(axis=1)
    sd = np.sqrt(np.abs(np.diagonal(cov[rows], axis1=1, axis2=2)))
    sd = np.where(sd > 1e-15 * sd.max(), sd, 1.0)
    errors = [(estimate.mean - mean)[rows] / sd, (estimate.cov - cov)[rows] / (sd[:, :, None] * sd[:, None])]
    return np.max([np.abs(error).max() for error in errors])


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("name", shared_files("hard-cases/*.json"))
def test_hard_case(name, general):
    case = json.loads(shared(name).read_text())
    model = un.LinearGaussian(**{key: np.array(case[key]) for key in MATRICES})
    expected = case["expected"]
    with any_size(general):
        for verb, kind in ((un.filter, "filtered"), (un.smooth, "smoothed")):
            estimate = verb(model, case["y"])
            assert worst_error(estimate, expected[f"{kind}_mean"], expected[f"{kind}_cov"]) <= case["rtol"]
            assert_allclose(estimate.loglik, expected["log_likelihood"], rtol=case["rtol"], atol=case["rtol"])


@pytest.mark.parametrize("name", [name for name in shared_files("data/kalman/*.json") if "ml_fits" not in name])
def test_published_case(name):
    case = json.loads(shared(name).read_text())
    m = {key: np.array(value) for key, value in case["model"].items()}
    start = m["P1"] + np.where(m["P1inf"] > 0, np.inf, 0.0)
    model = un.LinearGaussian(m["T"], m["Z"], m["R"] @ m["Q"] @ m["R"].T, m["H"], m["a1"], start, m["c"], m["d"])
    answers = case.get("high_precision", case["reference"])
    for verb, kind in ((un.filter, "filtered"), (un.smooth, "smoothed")):
        estimate = verb(model, case["y"])
        assert worst_error(estimate, answers[f"{kind}_mean"], answers[f"{kind}_cov"]) < 1e-8
        if case["reference"].get("loglik") is not None:
            assert_allclose(estimate.loglik, case["reference"]["loglik"], rtol=1e-7)


@pytest.mark.parametrize(
    "name", ["nile_local_level", "unemployment_local_level", "unemployment_smooth_trend", "unemployment_fixed_line"]
)
def test_published_fit(name):
    case = json.loads(shared("data/kalman/ml_fits.json").read_text())[name]
    y = np.genfromtxt(shared(f"data/kalman/{case['file']}"), delimiter=",", names=True)[case["column"]]
    best = case["refined_with_statsmodels"]
    value = {key: un.Free(name=key) if key in case["free"] else v for key, v in best["variances"].items()}
    if "slope" in value:
        model = un.LinearGaussian(
            [[1, 1], [0, 1]], [[1, 0]], [[value["level"], 0], [0, value["slope"]]], value["noise"]
        )
    else:
        model = un.LinearGaussian(1, 1, value["level"], value["noise"])
    fitted = un.fit(model, y)
    assert fitted.converged
    assert_allclose(fitted.loglik, best["loglik"], atol=1e-6)
    for key in case["free"]:
        assert_allclose(fitted.params[key], best["variances"][key], rtol=2e-4)


def test_nile_as_a_local_level():
    y = np.loadtxt(shared("data/kalman/nile.csv"), delimiter=",", skiprows=1)[:, 1]
    model = un.fit(un.local_level(), y).model
    assert_allclose([model.noise_sd**2, model.drift_sd**2], [15099, 1469.1], rtol=1e-4)
