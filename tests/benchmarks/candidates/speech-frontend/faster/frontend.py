"""Frames are transformed in blocks that fit the cache, and the filters are built at once."""

import numpy as np

BLOCK = 64


def mel_filters(sample_rate, n_fft, n_mels):
    edges = 700 * (10 ** np.linspace(0, np.log10(1 + sample_rate / 1400), n_mels + 2) - 1)
    distances = (edges - np.fft.rfftfreq(n_fft, 1 / sample_rate)[:, None]).astype(np.float32)
    widths = np.diff(edges).astype(np.float32)
    return np.maximum(0, np.minimum(-distances[:, :-2] / widths[:-1], distances[:, 2:] / widths[1:]))


def log_mel(audio, sample_rate, frame_length, hop, n_fft, n_mels):
    filters = mel_filters(sample_rate, n_fft, n_mels)
    window = np.hanning(frame_length + 1)[:-1]
    emphasised = audio.copy()
    emphasised[:, 1:] -= 0.97 * audio[:, :-1]
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, frame_length, axis=1)[:, ::hop]
    features = np.empty((*frames.shape[:2], n_mels), np.float32)
    padded = np.zeros((BLOCK, n_fft))
    for clip, energies in zip(frames, features):
        for start in range(0, len(clip), BLOCK):
            block = clip[start : start + BLOCK]
            np.multiply(block, window, out=padded[: len(block), :frame_length])
            parts = np.fft.rfft(padded[: len(block)]).view(np.float64).astype(np.float32)
            parts *= parts
            np.matmul(parts[:, ::2] + parts[:, 1::2], filters, out=energies[start : start + BLOCK])
    features += 1e-4
    np.log(features, out=features)
    features -= features.mean(axis=1, keepdims=True)
    return features
