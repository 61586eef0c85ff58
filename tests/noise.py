"""Synthetic timing noise, dealt to two sides by a coin as the Runner does."""

import math

from apps.campaigns.decision import decide, looks


def heavy_tails(rng, count):
    return [0.5 + rng.paretovariate(1.2) / 4 for _ in range(count)]


def drift(rng, count):
    return [math.exp(0.01 * step + rng.gauss(0, 0.03)) for step in range(count)]


def bursts(rng, count):
    busy, samples = False, []
    for _ in range(count):
        busy ^= rng.random() < 0.15
        samples.append((1.8 if busy else 1) * math.exp(rng.gauss(0, 0.15 if busy else 0.02)))
    return samples


def ties(rng, count):
    return [round(rng.gauss(10, 0.5)) for _ in range(count)]


def periodic(rng, count):
    return [(1.3 if step % 2 else 1) + rng.gauss(0, 0.01) for step in range(count)]


NOISES = [heavy_tails, drift, bursts, ties, periodic]


def deal(rng, noise, factor, pairs=60):
    samples = noise(rng, 2 * pairs)
    flipped = [rng.sample(samples[at : at + 2], 2) for at in range(0, 2 * pairs, 2)]
    return [first for first, _ in flipped], [second * factor for _, second in flipped]


def sequential(baseline, candidate, max_pairs=60, **settings):
    for pairs in looks(max_pairs):
        result = decide(baseline[:pairs], candidate[:pairs], max_pairs=max_pairs, **settings)
        if result.outcome != "continue":
            return result
    raise AssertionError("the rule went on past max_pairs")
