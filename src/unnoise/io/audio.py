"""Audio files, whole or in blocks, as floats between -1 and 1 with one column for each channel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unnoise.io.atomic import replacing

CONTAINERS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3", ".aif": "AIFF", ".aiff": "AIFF"}
CONTAINERS |= {".au": "AU", ".caf": "CAF", ".w64": "W64", ".rf64": "RF64"}
_BLOCK = 1 << 16


@dataclass(frozen=True)
class AudioFormat:
    rate: int
    channels: int
    subtype: str  # libsndfile's name of the sample format, such as PCM_16
    frames: int


def is_audio(path: Path) -> bool:
    return Path(path).suffix.lower() in CONTAINERS


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    with open(path, "rb") as file:
        try:
            with soundfile.SoundFile(file.fileno(), closefd=False) as sound:
                if not sound.frames:
                    raise ValueError(f"{path} holds no samples")
                yield sound
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{path} is not audio that can be read: {error.error_string}") from None


def audio_format(path: Path) -> AudioFormat:
    with _opened(path) as sound:
        return AudioFormat(sound.samplerate, sound.channels, sound.subtype, sound.frames)


def read_audio(path: Path) -> tuple[np.ndarray, AudioFormat]:
    with _opened(path) as sound:
        return sound.read(dtype="float64", always_2d=True), audio_format(path)


def audio_blocks(path: Path, size: int) -> Iterator[np.ndarray]:
    """Blocks of `size` frames; the last may be shorter."""
    with _opened(path) as sound:
        yield from sound.blocks(size, dtype="float64", always_2d=True)


@contextmanager
def audio_writer(path: Path, format: AudioFormat) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that appends a block. The sample format is kept if the extension's container has it."""
    import soundfile

    if not is_audio(path):
        raise ValueError(f"{path} is not named as audio; end it in one of {', '.join(CONTAINERS)}")
    container = CONTAINERS[Path(path).suffix.lower()]
    kept = soundfile.check_format(container, format.subtype) and (container == "MP3" or "MPEG" not in format.subtype)
    subtype = format.subtype if kept else soundfile.default_subtype(container)

    def write(block: np.ndarray) -> None:
        for start in range(0, len(block), _BLOCK):  # the Vorbis encoder overflows its stack on long blocks
            part = block[start : start + _BLOCK]
            sound.write(part if subtype in ("FLOAT", "DOUBLE") else np.clip(part, -1.0, 1.0))

    try:
        with (
            replacing(path) as temporary,
            soundfile.SoundFile(temporary, "w", format.rate, format.channels, subtype, format=container) as sound,
        ):
            yield write
    except soundfile.LibsndfileError as error:
        raise OSError(f"{path} cannot be written: {error.error_string}") from None


def write_audio(path: Path, samples: np.ndarray, format: AudioFormat) -> None:
    with audio_writer(path, format) as write:
        write(samples)
