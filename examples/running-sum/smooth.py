"""A faster candidate for the starter project. Each window is the difference of two running sums."""

from itertools import accumulate


def moving_average(values, width):
    sums = [0.0, *accumulate(values)]
    return [(sums[start + width] - sums[start]) / width for start in range(len(values) - width + 1)]
