"""Lennard-Jones forces in a periodic cube, in reduced units. Room for every distance is set aside in advance."""

import itertools
import math

MAX_ATOMS = 1500
DISTANCES = [0.0] * MAX_ATOMS**2


def forces_and_energy(positions, box, cutoff):
    forces = [[0.0, 0.0, 0.0] for _ in positions]
    energy = 0.0
    for (i, a), (j, b) in itertools.combinations(enumerate(positions), 2):
        separation = [math.remainder(a[k] - b[k], box) for k in range(3)]
        r = DISTANCES[i * MAX_ATOMS + j] = math.hypot(*separation)
        if r < cutoff:
            energy += 4 * (r**-12 - r**-6)
            strength = 24 * (2 * r**-14 - r**-8)
            for k in range(3):
                forces[i][k] += strength * separation[k]
                forces[j][k] -= strength * separation[k]
    return forces, energy
