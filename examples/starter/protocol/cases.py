"""The workload. To measure other code, this is the only script to change."""

import random


def inputs(seed):
    """Fresh for each seed, so that remembering answers does not help. Put the awkward cases here too."""
    generator = random.Random(seed)
    signal = [generator.gauss(0, 1) for _ in range(20_000)]
    return [(signal, 800), (signal[:10], 1), (signal[:10], 10), (signal[:3], 5), ([], 2)]


def run(case):
    """Call the code under test, and return something that JSON can hold."""
    from smooth import moving_average  # the side being run is on PYTHONPATH

    return moving_average(*case)
