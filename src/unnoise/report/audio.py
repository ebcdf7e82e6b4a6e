"""Spectrograms of a recording before and after denoising."""

from typing import Any

import numpy as np

from unnoise.audio.recordings import CleanAudio
from unnoise.audio.transform import analyse, frame_size, power
from unnoise.report.canvas import panels

MAX_SECONDS = 20.0  # drawn
DEPTH = 70.0  # decibels drawn


def plot_audio(audio: CleanAudio) -> Any:
    frames = min(len(audio.samples), max(int(MAX_SECONDS * audio.rate), 1))
    both = [np.asarray(a[:frames], float).reshape(frames, -1)[:, 0] for a in (audio.noisy, audio.samples)]
    levels = [10 * np.log10(power(analyse(a - a.mean(), frame_size(audio.rate))).T + 1e-200) for a in both]
    figure, axes = panels(2)
    for panel, level, name in zip(axes, levels, ("before", "after"), strict=True):
        extent = (0, frames / audio.rate, 0, audio.rate / 2000)
        image = panel.imshow(level - levels[0].max(), "Blues", aspect="auto", origin="lower", extent=extent)
        image.set_clim(-DEPTH, 0)
        panel.set_ylabel(f"{name}, kHz")
        panel.grid(False)
    figure.colorbar(image, ax=axes, label="dB", pad=0.01)
    axes[-1].set_xlabel("seconds")
    return figure
