"""The forces in two fluids: simulate.py SEED RESULT_FILE [--whole]. Only this process imports the candidate."""

import itertools
import json
import random
import sys
import time
from pathlib import Path

CUTOFF = 2.5
FLUIDS = {"gas": (6, 1.9), "liquid": (6, 1.45)}  # atoms along an edge, and their spacing


def simulate(seed, fluid, forces_and_energy):
    """The atoms lie near the sites of a cubic lattice."""
    (side, spacing), generator = FLUIDS[fluid], random.Random(seed)
    sites = itertools.product(range(side), repeat=3)
    positions = [[(c * spacing + generator.uniform(-0.2, 0.2)) % (side * spacing) for c in site] for site in sites]
    forces, energy = forces_and_energy(positions, side * spacing, CUTOFF)
    return [energy, *itertools.chain.from_iterable(forces)]


if __name__ == "__main__":
    from forces import forces_and_energy

    seconds, numbers = {}, []
    for fluid in FLUIDS:
        began = time.process_time()
        numbers += simulate(int(sys.argv[1]), fluid, forces_and_energy)
        seconds[fluid] = time.process_time() - began
    Path(sys.argv[2]).write_text(json.dumps(numbers if "--whole" in sys.argv else {"seconds": seconds}))
