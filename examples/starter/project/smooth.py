"""A stand-in for your own code. It adds up every window from scratch."""


def moving_average(values, width):
    return [sum(values[start : start + width]) / width for start in range(len(values) - width + 1)]
