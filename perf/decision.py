"""How often the decision rule passes, in how many pairs, and how often its interval covers the true gain."""

import random
import statistics

from tests.noise import NOISES, deal, sequential

TRIALS = 2000  # for each kind of noise
CASES = [  # direction, true gain, gate; both in per cent
    ("minimize", 0, 0),
    ("minimize", 5, 5),
    ("maximize", 5, 5),
    ("minimize", 5, 0),
    ("minimize", 10, 0),
    ("minimize", 20, 0),
]


def main():
    print("direction | true gain | gate |", *(f"{noise.__name__} |" for noise in NOISES), "mean pairs | covered")
    for direction, gain, gate in CASES:
        rng, factor = random.Random(f"{direction} {gain} {gate}"), 1 + gain / (100 if direction == "maximize" else -100)
        by_noise = [
            [
                sequential(*deal(rng, noise, factor), direction=direction, min_improvement_pct=gate)
                for _ in range(TRIALS)
            ]
            for noise in NOISES
        ]
        rates = [statistics.fmean(result.outcome == "pass" for result in results) for results in by_noise]
        everything = [result for results in by_noise for result in results]
        pairs = statistics.fmean(result.pairs for result in everything)
        covers = statistics.fmean(r.interval[0] - 1e-6 <= gain <= r.interval[1] + 1e-6 for r in everything)
        print(f"{direction} | {gain}% | {gate}% |", *(f"{rate:.1%} |" for rate in rates), f"{pairs:.0f} | {covers:.1%}")


if __name__ == "__main__":
    main()
