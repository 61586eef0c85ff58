"""Integrate an eccentric orbit with velocity Verlet, and report how far its energy strays. Usage: orbit.py STEP OUT"""

import json
import math
import os
import sys
from pathlib import Path

step, out = float(sys.argv[1]), sys.argv[2]
x, y, vx, vy = 1.0, 0.0, 0.0, 0.7


def energy():
    return (vx * vx + vy * vy) / 2 - 1 / math.hypot(x, y)


start, worst, steps = energy(), 0.0, round(300 / step)
for done in range(1, steps + 1):
    pull = step / 2 / math.hypot(x, y) ** 3
    vx, vy = vx - x * pull, vy - y * pull
    x, y = x + vx * step, y + vy * step
    pull = step / 2 / math.hypot(x, y) ** 3
    vx, vy = vx - x * pull, vy - y * pull
    worst = max(worst, abs(energy() / start - 1))
    if done % (steps // 5) == 0:
        print(f"t = {done * step:.0f}: the energy has strayed by at most {worst:.2e}")

with Path(out).open("w") as file:
    json.dump(
        {"run_id": os.environ["SCIENCEDISCOVERY_RUN_ID"], "exit_code": 0, "metrics": {"energy_error": worst}}, file
    )
