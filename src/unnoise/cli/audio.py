"""`unnoise denoise` on an audio file."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unnoise.cli.console import progress
from unnoise.cli.frame import Outcome, check_outputs, deliver
from unnoise.cli.options import Outputs, Source

BLOCK = 1 << 16


def denoise_recording(source: Source, outputs: Outputs) -> None:
    """Write the clean recording to -o in the format of the noisy one, holding only a segment at a time."""
    import numpy as np

    from unnoise.audio import denoise_blocks
    from unnoise.io.audio import audio_blocks, audio_format, audio_writer

    if outputs.output in (None, Path("-")):
        raise ValueError(f"audio needs a file to go to; add -o clean{source.file.suffix}")
    if source.time or source.value or source.error or source.by or source.where:
        raise ValueError("--time, --value, --error, --by and --where are for tables; audio is denoised whole")
    check_outputs(source, outputs)
    format = audio_format(source.file)
    frames, noise, kept = 0, np.zeros(format.channels), 0.0
    figures: list[Callable[[], Any]] = []
    with audio_writer(outputs.output, format) as write, progress("Denoising", format.frames) as advance:
        for part in denoise_blocks(audio_blocks(source.file, BLOCK), format.rate):
            write(part.samples)
            size, figures = len(part.samples), figures or [part.plot]
            frames, noise, kept = (
                frames + size,
                noise + size * part.noise_sd**2,
                kept + size * part.samples.var(0).sum(),
            )
            advance(size)
    ratio = 10 * math.log10(kept / noise.sum()) if kept and noise.any() else None
    summary = [
        f"{frames / format.rate:.1f} s at {format.rate} Hz, {format.channels} "
        f"channel{'s' * (format.channels > 1)}, {format.subtype}; written to {outputs.output}.",
        "No noise was found."
        if not noise.any()
        else f"The noise was at {10 * math.log10(noise.mean() / frames):.1f} dB of full scale"
        + ("." if ratio is None else f", for a signal-to-noise ratio of about {ratio:.0f} dB."),
    ]
    facts = {"rate": format.rate, "channels": format.channels, "frames": frames, "subtype": format.subtype}
    deliver(
        "denoise",
        source,
        outputs,
        Outcome(None, summary, facts | {"noise_sd": np.sqrt(noise / frames), "snr_db": ratio}, figures),
    )
