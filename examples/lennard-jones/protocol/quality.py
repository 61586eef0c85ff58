"""Compare what a child process saved with a direct sum that is worked out here: quality.py SEED RESULT_FILE."""

import itertools
import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

SIMULATE = str(Path(__file__).with_name("simulate.py"))


def direct_sum(positions, box, cutoff):
    terms = [[[], [], []] for _ in positions]
    energies = []
    for i, j in itertools.permutations(range(len(positions)), 2):
        nearest_image = [(a - b + box / 2) % box - box / 2 for a, b in zip(positions[i], positions[j])]
        r = math.hypot(*nearest_image)
        if r < cutoff:
            energies.append(4 * (r**-12 - r**-6) / 2)
            for axis, component in zip(terms[i], nearest_image):
                axis.append((48 * r**-13 - 24 * r**-7) * component / r)
    return [[math.fsum(axis) for axis in atom] for atom in terms], math.fsum(energies)


def judge(seed, saved):
    if subprocess.run([sys.executable, SIMULATE, seed, str(saved), "--whole"]).returncode != 0 or not saved.is_file():
        return {"status": "candidate_failure", "reason": "the simulation crashed"}
    got, script = json.loads(saved.read_text()), runpy.run_path(SIMULATE)
    wanted = [number for fluid in script["FLUIDS"] for number in script["simulate"](int(seed), fluid, direct_sum)]
    if len(got) == len(wanted) and all(math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) for a, b in zip(got, wanted)):
        return {"passed": True}
    return {"passed": False, "reason": f"forces or energy are off (energy {got[0]:.6g}, expected {wanted[0]:.6g})"}


if __name__ == "__main__":
    result = Path(sys.argv[2])
    result.write_text(json.dumps(judge(sys.argv[1], result.with_name("outputs.json"))))
