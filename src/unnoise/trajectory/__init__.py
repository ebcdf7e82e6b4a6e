"""Linear-normal fits of paths and other linear models, and the best times to measure them."""

from unnoise.trajectory.design import Plan, plan_measurements
from unnoise.trajectory.events import Event
from unnoise.trajectory.fitting import fit_linear, fit_trajectory
from unnoise.trajectory.linear import LinearFit
from unnoise.trajectory.path import Trajectory
from unnoise.trajectory.prediction import Prediction

__all__ = [
    "Event",
    "LinearFit",
    "Plan",
    "Prediction",
    "Trajectory",
    "fit_linear",
    "fit_trajectory",
    "plan_measurements",
]
