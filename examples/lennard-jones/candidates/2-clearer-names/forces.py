"""Lennard-Jones forces in a periodic cube, in reduced units."""

import math


def forces_and_energy(positions, box, cutoff):
    forces = [[0.0, 0.0, 0.0] for _ in positions]
    energy = 0.0
    for atom, here in enumerate(positions):
        for other, there in enumerate(positions):
            if atom == other:
                continue
            dx, dy, dz = (math.remainder(here[k] - there[k], box) for k in range(3))
            distance = math.sqrt(dx**2 + dy**2 + dz**2)
            if distance < cutoff:
                energy += 2 * (distance**-12 - distance**-6)
                strength = 24 * (2 * distance**-14 - distance**-8)
                forces[atom][0] += strength * dx
                forces[atom][1] += strength * dy
                forces[atom][2] += strength * dz
    return forces, energy
