"""unnoise separate"""

from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unnoise.cli.console import announce_compiling
from unnoise.cli.frame import Job, Outcome, check_outputs, deliver, for_groups, run
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings
    from unnoise.separation import Separation

PEAK = 0.9  # of each source in an audio file


class Method(StrEnum):
    NOISY = "noisy"
    ICA = "ica"


def _summary(found: "Separation", method: Method) -> list[str]:
    import numpy as np

    channels, shares = found.labels.names, found.shares
    used = [k for k, name in enumerate(channels) if name not in found.set_aside]
    lines = [f"Found {found.n_sources} source{'s' * (found.n_sources > 1)} in {len(channels)} channels."]
    lines += [f"Set aside {name}: {reason}." for name, reason in found.set_aside.items()]
    if found.noise_modelled:
        noise = np.maximum(1 - shares.sum(1)[used], 0)
        worst = channels[used[noise.argmax()]]
        lines.append(
            f"Sensor noise is {noise.min():.1%} to {noise.max():.1%} of a channel's variance, most in {worst}."
        )
    elif method is Method.NOISY:
        lines.append("The sensor noise is too small to measure, so the sources are those of noiseless ICA.")
    for name, share, error in zip(found.names, shares.T, found.error_var, strict=True):
        lines.append(
            f"  {name}: {share[used].mean():.1%} of the variance, most in {channels[share.argmax()]}"
            + f"; expected error {error:.2%} of its own" * (method is Method.NOISY)
            + "."
        )
    return lines


def _facts(found: "Separation") -> dict[str, Any]:
    fields = "mixing", "demixing", "mean", "error_var", "set_aside", "too_gaussian", "noise_modelled", "converged"
    facts = {"channels": found.labels.names, "sources": found.names, "noise_sd": found.noise_cov.diagonal() ** 0.5}
    return facts | {name: getattr(found, name) for name in fields}


def _to_audio(source: Source, outputs: Outputs, job: Job, normalise: bool) -> None:
    import numpy as np

    from unnoise.io.audio import audio_format, is_audio, write_audio

    assert outputs.output is not None
    if not is_audio(source.file):
        raise ValueError(f"{source.file.name} is a table, which has no sample rate; give -o a name like sources.csv")
    check_outputs(source, outputs)
    readings = source.read(every_column=True)
    announce_compiling()
    outcome = for_groups(readings, job)
    samples = np.nan_to_num(np.column_stack(list((outcome.table or {}).values())[1:]), copy=False)
    peaks = np.abs(samples).max(0)
    if normalise or peaks.max() > 1:
        samples *= PEAK / (peaks if normalise else peaks.max())
        scaled = "Each source is" if normalise else "To avoid clipping, the channels are"
        outcome = replace(outcome, summary=[*outcome.summary, f"{scaled} scaled to a peak of {PEAK}."])
    write_audio(outputs.output, samples, replace(audio_format(source.file), channels=samples.shape[1]))
    deliver("separate", source, outputs, replace(outcome, table=None), readings)


def separate(
    source: Source,
    outputs: Outputs,
    sources: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many sources; found from the data if not given.")
    ] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Write the channels without this source, by number or name; repeatable."),
    ] = None,
    method: Annotated[Method, typer.Option(help="Model the sensor noise, or assume there is none.")] = Method.NOISY,
    linear: Annotated[bool, typer.Option("--linear", help="Give the Wiener outputs, not posterior means.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the starting point.")] = 0,
) -> None:
    """Recover the independent sources that are mixed in the columns of a table or the channels of a recording."""
    if source.error:
        raise ValueError("separate learns each channel's noise itself; leave out --error")

    def job(readings: "Readings") -> Outcome:
        from unnoise import separation

        if len(readings.names) < 2:
            raise ValueError(f"only one channel was read ({readings.name}); separation needs at least two")
        found = separation.separate(
            readings.values,
            sources,
            method="ica" if method is Method.ICA else "noisy",
            output="linear" if linear else "posterior",
            names=readings.names,
            rng=seed,
            progress=False,  # the command shows its own
        )
        columns, summary = found.columns(), _summary(found, method)
        if remove:
            unwanted = [f"source{name}" if name.isdecimal() else name for name in remove]
            if unknown := [name for name in unwanted if name not in found.names]:
                raise ValueError(f"--remove {unknown[0]}: give a number from 0 to {found.n_sources - 1}")
            columns = dict(zip(readings.names, found.rebuild(unwanted).T, strict=True))
            summary.append(f"The output holds the channels without {', '.join(unwanted)}.")

        def figure() -> Any:
            from unnoise.report.separation import plot_separation

            return plot_separation(found, readings.times, readings.time_name)

        return Outcome(readings.time_column() | columns, summary, _facts(found), [figure])

    from unnoise.io.audio import is_audio

    if outputs.output is not None and is_audio(outputs.output):
        _to_audio(source, outputs, job, normalise=not remove)
    else:
        run("separate", source, outputs, job, every_column=True)
