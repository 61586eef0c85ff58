"""The features in float64, with each filter interpolated between its three corners."""

from __future__ import annotations

import numpy as np


def reference(audio: np.ndarray, sample_rate: int, frame_length: int, hop: int, n_fft: int, n_mels: int) -> np.ndarray:
    # Equal steps in mel are equal ratios of 700 + Hz.
    corners = np.geomspace(700, 700 + sample_rate / 2, n_mels + 2) - 700
    bins = np.arange(n_fft // 2 + 1) * sample_rate / n_fft
    bank = np.stack([np.interp(bins, corners[band : band + 3], (0, 1, 0)) for band in range(n_mels)], axis=1)
    within = np.arange(frame_length)
    taper = np.sin(np.pi * within / frame_length) ** 2
    starts = hop * np.arange(1 + (audio.shape[1] - frame_length) // hop)

    features = np.empty((len(audio), len(starts), n_mels))
    for index, clip in enumerate(audio.astype(np.float64)):
        signal = np.convolve(clip, (1, -0.97))
        spectra = np.fft.rfft(signal[starts[:, None] + within] * taper, n=n_fft, axis=1)
        features[index] = np.log((spectra.real**2 + spectra.imag**2).dot(bank) + 1e-4)
    return features - features.mean(axis=1)[:, None, :]
