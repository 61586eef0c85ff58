"""Let the policy choose a tool for each task several times, and run it: rollout.py SEED."""

import json
import random
import sys
from pathlib import Path

import policy
from tools import TOOLS

weights, policy_hash = policy.load()
samples = json.loads(Path("in/parameters.json").read_text())["samples"]
dice = random.Random(int(sys.argv[1]))

with Path("out/trajectories.jsonl").open("w") as file:
    for task in policy.read_lines("tasks.jsonl"):
        chances = policy.chances(weights, task["input"]["question"])
        for tool in dice.choices(list(chances), list(chances.values()), k=samples):
            answer = TOOLS[tool](task["input"]["sequence"].upper())
            step = {"observation": task["input"], "action": {"tool": tool, "chance": chances[tool]}, "result": answer}
            record = {"taskId": task["id"], "policyHash": policy_hash, "steps": [step], "outcome": answer}
            print(json.dumps(record), file=file)
