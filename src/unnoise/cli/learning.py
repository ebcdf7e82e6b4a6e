"""What the commands that fit a model share: their options about it, and how they tell what was learnt."""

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
    def saved(self) -> Any:
        from unnoise import streams

        return None if self.model is None else streams.load_model(self.model)

    def model_for(self, readings: "Readings") -> Any:
        """The saved model for these columns; None without --model."""
        return chosen_model(self.saved, readings.group, "+".join(readings.names))


def model_key(group: str, column: str) -> str:
    """The name under which a model is saved."""
    return f"{group}/{column}" if group else column


def chosen_model(saved: Any, group: str, column: str) -> Any:
    """Of saved models by name, that of this group and column, or of this column, or the only one."""
    if not isinstance(saved, dict):
        return saved
    keys = [key for key in (model_key(group, column), column) if key in saved]
    if not keys and len(saved) != 1:
        names = ", ".join(map(repr, list(saved)[:10]))
        raise ValueError(f"--model has no model for {model_key(group, column)!r}; it has {names}")
    return saved[next(iter(keys or saved))]


def learnt(fit: "Fit", readings: "Readings", timeline: "Timeline", noise_sd: Any = None) -> Outcome:
    """The summary, facts, plot and model of a fit, with no table."""
    from unnoise.report.words import describe_fit, fit_facts

    def residuals() -> Any:
        from unnoise.report.estimate import plot_residuals

        return plot_residuals(fit.residuals, f"Does the model fit {' and '.join(readings.names)}?")

    time_unit = "row" if readings.times is None else readings.time_unit or f"in {readings.time_name!r}"
    summary = describe_fit(fit, readings.units[0], timeline.step, time_unit, readings.errors is not None, noise_sd)
    return Outcome(
        None, summary, fit_facts(fit), [residuals], {model_key(readings.group, "+".join(readings.names)): fit.model}
    )


def plotted(estimate: Any, readings: "Readings") -> Any:
    from unnoise.report.estimate import plot_estimate

    return plot_estimate(estimate, readings.labels, readings.time_name)
