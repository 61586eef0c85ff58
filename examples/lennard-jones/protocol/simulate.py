"""Work out the forces in a fluid once: simulate.py SEED [OUTPUT_FILE]. Only this process imports the candidate."""

import itertools
import json
import random
import sys
from pathlib import Path

SIDE, SPACING, CUTOFF = 7, 1.45, 2.5
BOX = SIDE * SPACING


def simulate(seed, forces_and_energy):
    """The atoms lie near the sites of a cubic lattice."""
    generator = random.Random(seed)
    sites = itertools.product(range(SIDE), repeat=3)
    positions = [[(c * SPACING + generator.uniform(-0.2, 0.2)) % BOX for c in site] for site in sites]
    forces, energy = forces_and_energy(positions, BOX, CUTOFF)
    return [energy, *itertools.chain.from_iterable(forces)]


if __name__ == "__main__":
    from forces import forces_and_energy

    numbers = simulate(int(sys.argv[1]), forces_and_energy)
    if len(sys.argv) > 2:
        Path(sys.argv[2]).write_text(json.dumps(numbers))
