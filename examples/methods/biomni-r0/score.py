"""Reward each trajectory whose outcome is its task's label. Only this program is given labels."""

import json
from pathlib import Path


def read_lines(name):
    return [json.loads(line) for line in Path("in", name).read_text().splitlines()]


labels = {row["id"]: row["label"] for row in read_lines("labels.jsonl")}
with Path("out/rewards.jsonl").open("w") as file:
    for trajectory in read_lines("trajectories.jsonl"):
        right = trajectory["outcome"].casefold() == labels[trajectory["taskId"]].casefold()
        print(json.dumps({"reward": float(right)}), file=file)
