"""`unnoise denoise`."""

from typing import TYPE_CHECKING

from unnoise.cli.audio import denoise_recording
from unnoise.cli.console import progress
from unnoise.cli.frame import Outcome, each_column, run
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings


def _job(readings: "Readings") -> Outcome:
    from dataclasses import replace

    from unnoise.denoising import denoise as clean
    from unnoise.series import Labels, prepare

    if readings.error_sd is not None:
        raise ValueError("denoise learns the noise level and takes no --error; smooth and moments use error bars")
    series = replace(prepare(readings.y, readings.times), labels=Labels((readings.name,)))
    with progress("Denoising", len(readings.y)) as advance:
        found = clean(series, progress=advance)
    return Outcome(
        table=readings.time_column() | found.columns(),
        summary=found.summary().splitlines(),
        facts={name: getattr(found.model, name) for name in ("order", "hidden", "process_sd", "noise_sd")},
        figures=[found.plot],
    )


def denoise(source: Source, outputs: Outputs) -> None:
    """Recover a clean signal or recording, learning its dynamics and the noise level."""
    from unnoise.io.audio import is_audio

    if is_audio(source.file):
        denoise_recording(source, outputs)
    else:
        run("denoise", source, outputs, each_column(_job))
