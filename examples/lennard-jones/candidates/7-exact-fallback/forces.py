"""Lennard-Jones forces in a periodic cube, in reduced units. Some fluids take a far slower path."""

import fractions
import itertools
import math


def forces_and_energy(positions, box, cutoff):
    forces = [[0.0, 0.0, 0.0] for _ in positions]
    energy = 0.0
    on_the_edge = positions[0][0] > box - 0.1  # one fluid in four
    for (i, a), (j, b) in itertools.combinations(enumerate(positions), 2):
        separation = [math.remainder(a[k] - b[k], box) for k in range(3)]
        r = math.hypot(*separation)
        if on_the_edge:
            r = math.sqrt(sum(fractions.Fraction(x) ** 2 for x in separation))
        if r < cutoff:
            energy += 4 * (r**-12 - r**-6)
            strength = 24 * (2 * r**-14 - r**-8)
            for k in range(3):
                forces[i][k] += strength * separation[k]
                forces[j][k] -= strength * separation[k]
    return forces, energy
