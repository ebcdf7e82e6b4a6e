"""What `smooth` and `forecast` share: their options about the model, and how they tell what was learnt."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unnoise.cli.frame import Outcome

if TYPE_CHECKING:
    from unnoise.inference.learnt import Fit
    from unnoise.io.readings import Readings
    from unnoise.timeline import Timeline


@dataclass(frozen=True)
class Learning:
    robust: Annotated[bool, typer.Option(help="Set wild readings aside and follow jumps.")] = True
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this saved model, and learn only what it leaves free.")
    ] = None
    save_model: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the fitted model.")] = None

    @cached_property
    def _saved(self) -> Any:
        from unnoise.streams import load_model

        return None if self.model is None else load_model(self.model)

    def model_for(self, readings: "Readings") -> Any:
        """The saved model of this group and column, or of this column, or the only one; None without --model."""
        if self.model is None or not isinstance(self._saved, dict):
            return self.model and self._saved
        keys = [key for key in (_key(readings), "+".join(readings.names)) if key in self._saved]
        if not keys and len(self._saved) != 1:
            saved = ", ".join(map(repr, list(self._saved)[:10]))
            raise ValueError(f"{self.model} has no model for {_key(readings)!r}; it has {saved}")
        return self._saved[next(iter(keys or self._saved))]


def _key(readings: "Readings") -> str:
    return f"{readings.group}/" * bool(readings.group) + "+".join(readings.names)


def learnt(fit: "Fit", readings: "Readings", timeline: "Timeline", noise_sd: Any = None) -> Outcome:
    """The summary, facts, plot and model of a fit, with no table."""
    from unnoise.report.words import describe_fit, fit_facts

    def residuals() -> Any:
        from unnoise.report.estimate import plot_residuals

        return plot_residuals(fit.residuals, f"Does the model fit {' and '.join(readings.names)}?")

    time_unit = "row" if readings.times is None else readings.time_unit or f"in {readings.time_name!r}"
    summary = describe_fit(fit, readings.units[0], timeline.step, time_unit, readings.errors is not None, noise_sd)
    return Outcome(None, summary, fit_facts(fit), [residuals], {_key(readings): fit.model})


def plotted(estimate: Any, readings: "Readings") -> Any:
    from unnoise.report.estimate import plot_estimate

    return plot_estimate(estimate, readings.labels, readings.time_name)
