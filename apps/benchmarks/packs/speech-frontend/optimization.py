from __future__ import annotations

import numpy as np
from checks.reference import reference  # noqa: F401 - the kit calls it

FUNCTION = "frontend:log_mel"
OUTPUT_DTYPE = "float32"
RTOL, ATOL = 0, 2e-3  # an absolute error in a logarithm is a relative one in the energy

WIDEBAND = {"sample_rate": 16000, "frame_length": 400, "hop": 160, "n_fft": 512, "n_mels": 80}
TELEPHONE = {"sample_rate": 8000, "frame_length": 200, "hop": 80, "n_fft": 256, "n_mels": 40}

TIMED_CASES = {
    "utterance": {"clips": 1, "samples": 64000, **WIDEBAND},
    "commands": {"clips": 6, "samples": 12000, **WIDEBAND},
    "telephone": {"clips": 2, "samples": 28000, **TELEPHONE},
}
UNTIMED_CASES = {
    "one-frame": {"clips": 2, "samples": 400, **WIDEBAND},
    "ragged-end": {"clips": 3, "samples": 1999, **TELEPHONE},
    "silent-start": {"clips": 1, "samples": 8000, "silence": 3000, **WIDEBAND},
}


def make_inputs(
    rng: np.random.Generator, clips: int, samples: int, silence: int = 0, **settings: int
) -> dict[str, object]:
    """Harmonics of a random pitch that swell at the rate of syllables, over noise."""

    def per_clip(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (clips, 1)).astype(np.float32)

    turns = np.arange(samples, dtype=np.float32) * (2 * np.pi / settings["sample_rate"])
    phase = per_clip(90, 260) * turns
    voice = sum(per_clip(0.02, 0.2) * np.sin(harmonic * phase) for harmonic in (1, 2, 3, 7))
    noise = per_clip(0.02, 0.1) * (rng.random((clips, samples), dtype=np.float32) - 0.5)
    audio = voice * np.sin(per_clip(1, 3) * turns) ** 2 + noise
    audio[:, :silence] = 0
    return {"audio": audio.astype(np.float32), **settings}
