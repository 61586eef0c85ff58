"""Log-mel features: the input of a speech recogniser."""

from __future__ import annotations

import numpy as np


def hz_to_mel(hz: float) -> float:
    return 2595 * np.log10(1 + hz / 700)


def mel_to_hz(mel: np.ndarray) -> np.ndarray:
    return 700 * (10 ** (mel / 2595) - 1)


def mel_filters(sample_rate: int, n_fft: int, n_mels: int) -> np.ndarray:
    edges = mel_to_hz(np.linspace(0, hz_to_mel(sample_rate / 2), n_mels + 2))
    frequencies = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    filters = []
    for low, centre, high in zip(edges, edges[1:], edges[2:]):
        rising = (frequencies - low) / (centre - low)
        falling = (high - frequencies) / (high - centre)
        filters.append(np.maximum(0, np.minimum(rising, falling)))
    return np.array(filters)


def log_mel(audio: np.ndarray, sample_rate: int, frame_length: int, hop: int, n_fft: int, n_mels: int) -> np.ndarray:
    filters = mel_filters(sample_rate, n_fft, n_mels)
    window = np.hanning(frame_length + 1)[:-1]
    features = []
    for clip in audio:
        emphasised = np.append(clip[0], clip[1:] - 0.97 * clip[:-1])
        frames = []
        for start in range(0, len(clip) - frame_length + 1, hop):
            spectrum = np.fft.rfft(emphasised[start : start + frame_length] * window, n_fft)
            frames.append(np.log(filters @ np.abs(spectrum) ** 2 + 1e-4))
        features.append(frames - np.mean(frames, axis=0))
    return np.array(features, dtype=np.float32)
