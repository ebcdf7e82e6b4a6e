"""Denoising whole recordings, a segment at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.audio.noise import noise_spectrum
from unnoise.audio.shrinkage import reach, shrink
from unnoise.audio.transform import frame_size
from unnoise.series import Labels, as_table

SEGMENT = 400  # frames of the usual size, or about 13 s, over which the noise is taken as steady
MAX_CHANNELS = 256


@dataclass(frozen=True, eq=False, repr=False)
class CleanAudio:
    """`samples` has the shape and type of what came in. `noise_sd`, in its units, has one entry a channel."""

    samples: np.ndarray
    rate: float
    noise_sd: Any
    noisy: np.ndarray = field(kw_only=True)
    labels: Labels = field(kw_only=True)

    def to_frame(self) -> Any:
        """The time in seconds, and for each channel v: v and v_estimate."""
        columns = self.labels.columns({"": self.noisy, "_estimate": self.samples})
        return self.labels.frame({"time": np.arange(len(self.samples)) / self.rate} | columns)

    def plot(self) -> Any:
        """Draw the first channel's spectrogram before and after; return the Matplotlib figure."""
        from unnoise.report.audio import plot_audio

        return plot_audio(self)

    def __repr__(self) -> str:
        levels = ", ".join(f"{level:.3g}" for level in np.atleast_1d(self.noise_sd))
        return f"CleanAudio({len(self.samples) / self.rate:.4g} s at {self.rate:g} Hz; noise sd {levels})"


def _checked(samples: Any, first_frame: int) -> tuple[np.ndarray, Labels]:
    values, labels = as_table(samples, "samples")
    if values.shape[1] > MAX_CHANNELS:
        raise ValueError(f"samples has shape {values.shape}; give (frames, channels), with time first")
    if np.isnan(values).any():
        raise ValueError(
            f"samples is NaN at frame {first_frame + np.argwhere(np.isnan(values))[0, 0]}; audio has no gaps"
        )
    return values, labels


def _clean_channel(samples: np.ndarray, size: int, noise_sd: float | None) -> tuple[np.ndarray, float]:
    """The samples without their noise, and its standard deviation."""
    offset, unit = samples.mean(), np.ptp(samples)
    if unit == 0:
        return samples, noise_sd or 0.0
    scaled = ((samples - offset) / unit).astype(np.float32)
    noise = noise_spectrum(scaled, size) if noise_sd is None else np.full(size // 2 + 1, (noise_sd / unit) ** 2)
    level = math.sqrt(np.trapezoid(noise) / (len(noise) - 1))
    if level < 1e-7:  # lost in the rounding of float32
        return samples, level * unit
    return shrink(scaled, noise.clip(1e-18, 1e18)).astype(np.float64) * unit + offset, level * unit


def _segments(blocks: Iterable[np.ndarray], length: int, overlap: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Overlapping segments, and whether each is the last. The last takes in a remainder too short to stand alone."""
    held: list[np.ndarray] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count >= length + length // 2:
            joined = np.concatenate(held) if len(held) > 1 else held[0]
            yield joined[:length], False
            held, count = [joined[length - overlap :]], count - length + overlap
    if count:
        yield np.concatenate(held), True


def _as_given(values: np.ndarray, kind: np.dtype, labels: Labels) -> np.ndarray:
    if kind.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(kind).min, np.nextafter(np.iinfo(kind).max + 1.0, 0))
    return labels.shaped(values.astype(kind if kind.kind in "iuf" else np.float64))


def denoise_blocks(blocks: Iterable[Any], rate: float, *, noise_sd: float | None = None) -> Iterator[CleanAudio]:
    """`denoise_audio` in bounded memory: blocks of any lengths go in, and the same samples come out in other blocks."""
    if not (isinstance(rate, int | float | np.number) and 0 < rate < math.inf):
        raise ValueError(f"rate is {rate!r}; give the number of frames in a second")
    if noise_sd is not None and not (np.ndim(noise_sd) == 0 and 0 <= noise_sd < math.inf):
        raise ValueError(f"noise_sd is {noise_sd!r}; give a finite number of 0 or more, or leave it out")
    size, kind, labels = frame_size(rate), np.dtype(float), Labels()

    def checked() -> Iterator[np.ndarray]:
        nonlocal kind, labels
        frames = 0
        for block in filter(np.size, blocks):
            values, found = _checked(block, frames)
            if not frames:
                kind, labels = np.asarray(block).dtype, Labels(found.names, found.flat, found.library)
            elif len(found.names) != len(labels.names):
                raise ValueError(
                    f"the block at frame {frames} has {len(found.names)} channels, not {len(labels.names)}"
                )
            frames += len(values)
            yield values.copy()  # readers may fill the same block again

    overlap, tail = 2 * reach(size), None
    fade = np.sin(0.5 * np.pi * np.clip(np.linspace(-0.5, 1.5, overlap), 0, 1))[:, None] ** 2
    for segment, last in _segments(checked(), SEGMENT * size, overlap):
        clean, levels = np.empty_like(segment), np.empty(segment.shape[1])
        for k, channel in enumerate(segment.T):
            clean[:, k], levels[k] = _clean_channel(channel, size, noise_sd)
        if tail is not None:
            clean[:overlap] = tail + fade * (clean[:overlap] - tail)
        end, tail = len(clean) - (0 if last else overlap), clean[-overlap:]
        samples, noisy = (_as_given(values[:end], kind, labels) for values in (clean, segment))
        yield CleanAudio(samples, rate, levels[0] if labels.flat else levels, noisy=noisy, labels=labels)


def denoise_audio(samples: Any, rate: float, *, noise_sd: float | None = None) -> CleanAudio:
    """Remove steady broadband noise from `samples`, (frames,) or (frames, channels), taken `rate` times a second.

    The noise may have any smooth spectrum. It is estimated in each channel, anew about every 13 seconds;
    `noise_sd` instead says that it is white, with this standard deviation.
    """
    labels = _checked(samples, 0)[1]
    parts = list(denoise_blocks([samples], rate, noise_sd=noise_sd))
    squares = np.average([part.noise_sd**2 for part in parts], axis=0, weights=[len(part.samples) for part in parts])
    clean, noisy = np.concatenate([part.samples for part in parts]), np.concatenate([part.noisy for part in parts])
    return CleanAudio(clean, rate, np.sqrt(squares), noisy=noisy, labels=labels)
