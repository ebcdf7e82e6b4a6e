"""Denoising audio, beside the time that it takes to play."""

import time
from functools import partial

import numpy as np
from harness import Case

from unnoise.audio import denoise_audio, denoise_blocks


def play(seconds):
    """Keep the processor busy, so that either clock sees the time pass."""
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def cases():
    for seconds, rate, target in ((0.5, 16000, 10), (5, 16000, 10), (3, 48000, 2)):
        t = np.arange(int(seconds * rate)) / rate
        clean = np.exp(-14 * (t % 0.5)) * np.sin(2 * np.pi * 440 * t)
        noisy = clean + np.random.default_rng().normal(0, 0.1, len(t))

        def quieter(found, _, clean=clean):
            return np.std(found.samples - clean) < 0.05

        ours = partial(denoise_audio, noisy, rate)
        yield Case(f"{seconds} s at {rate} Hz", ours, "real time", partial(play, seconds), quieter, target)
        if rate == 16000:
            yield Case(
                f"{seconds} s at {rate} Hz, in blocks",
                lambda noisy=noisy, rate=rate: list(denoise_blocks(np.array_split(noisy, 20), rate)),
                "real time",
                partial(play, seconds),
                lambda parts, _, quieter=quieter: quieter(*parts, None),
                target,
            )
