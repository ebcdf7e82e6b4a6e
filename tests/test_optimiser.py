"""Newton's method on surfaces whose maxima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from unnoise.inference.optimiser import Coordinates, maximise

TRUTH = np.array([[0.3, 2.0], [5.0, 0.7], [1.0, 1.0]])


def normal_samples(values, problems):
    """The log-likelihood of two standard deviations, with 100 readings for each."""
    values = np.maximum(values, 1e-100)
    return -100 * (np.log(values) + 0.5 * (TRUTH[problems, None] / values) ** 2).sum(axis=2)


def climb(objective, start):
    return maximise(objective, Coordinates(["sd", "sd"], start, np.full(start.shape, 1e-3)), start)


@pytest.mark.parametrize("off", [1.001, 1.2, 30.0])
def test_each_problem_reaches_its_maximum_and_reports_the_height_there(off):
    found = climb(normal_samples, TRUTH * [off, 1 / off])
    assert found.converged.all()
    assert_allclose(found.values, TRUTH, rtol=1e-4)
    assert_allclose(found.loglik, normal_samples(found.values[:, None], np.arange(3))[:, 0], rtol=1e-14)


@pytest.mark.parametrize("beyond", [np.nan, np.inf, -np.inf])
def test_a_step_that_lands_where_there_is_no_likelihood_is_taken_back(beyond):
    def cut_off(values, problems):
        return np.where(values[..., 0] < 0.99 * TRUTH[problems, :1], beyond, normal_samples(values, problems))

    found = climb(cut_off, 1.2 * TRUTH)
    assert found.converged.all()
    assert_allclose(found.values, TRUTH, rtol=1e-4)
