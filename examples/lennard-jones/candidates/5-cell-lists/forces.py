"""Lennard-Jones forces in a periodic cube, in reduced units. Only atoms in neighbouring cells are compared."""

import collections
import itertools
from math import remainder


def neighbours(positions, box, cutoff):
    """Each atom, with the later atoms that may lie within the cutoff."""
    side = max(1, int(box / cutoff))
    cells = collections.defaultdict(list)
    for i, position in enumerate(positions):
        cells[tuple(int(x / box * side // 1) % side for x in position)].append((i, *position))
    for cell, atoms in cells.items():
        around = itertools.product(*({(c - 1) % side, c, (c + 1) % side} for c in cell))
        beyond = [atom for other in around if other > cell for atom in cells.get(other, ())]
        for place, atom in enumerate(atoms):
            yield atom, atoms[place + 1 :] + beyond


def forces_and_energy(positions, box, cutoff):
    forces = [[0.0, 0.0, 0.0] for _ in positions]
    energy, reach = 0.0, cutoff * cutoff
    for (i, x, y, z), others in neighbours(positions, box, cutoff):
        fx = fy = fz = 0.0
        for j, u, v, w in others:
            dx, dy, dz = remainder(x - u, box), remainder(y - v, box), remainder(z - w, box)
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < reach:
                inverse6 = 1 / (r2 * r2 * r2)
                energy += 4 * inverse6 * (inverse6 - 1)
                strength = 24 * inverse6 * (2 * inverse6 - 1) / r2
                fx, fy, fz = fx + strength * dx, fy + strength * dy, fz + strength * dz
                force = forces[j]
                force[0] -= strength * dx
                force[1] -= strength * dy
                force[2] -= strength * dz
        forces[i] = [forces[i][0] + fx, forces[i][1] + fy, forces[i][2] + fz]
    return forces, energy
