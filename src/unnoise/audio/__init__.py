"""Removing steady background noise from speech and music."""

from unnoise.audio.recordings import CleanAudio, denoise_audio, denoise_blocks

__all__ = ["CleanAudio", "denoise_audio", "denoise_blocks"]
