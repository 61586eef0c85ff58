from statistics import fmean


def fit(xs, ys):
    """A straight line, by least squares."""
    mean_x, mean_y = fmean(xs), fmean(ys)
    slope = fmean((x - mean_x) * (y - mean_y) for x, y in zip(xs, ys)) / fmean((x - mean_x) ** 2 for x in xs)
    return lambda x: mean_y + slope * (x - mean_x)
