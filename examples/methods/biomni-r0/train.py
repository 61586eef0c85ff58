"""Make the choices likelier that earned more than others on the same task."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

import policy
from tools import TOOLS

weights, _ = policy.load()
settings = json.loads(Path("in/parameters.json").read_text())
groups = defaultdict(list)
for trajectory, scored in zip(policy.read_lines("trajectories.jsonl"), policy.read_lines("rewards.jsonl")):
    (step,) = trajectory["steps"]
    groups[trajectory["taskId"], step["observation"]["question"]].append((step["action"], scored["reward"]))
count, curve = sum(map(len, groups.values())), []

for epoch in range(settings["epochs"]):
    gradient, earned, mass = defaultdict(lambda: dict.fromkeys(TOOLS, 0.0)), 0.0, 0.0
    for (_, question), tries in groups.items():
        chances, baseline = policy.chances(weights, question), statistics.fmean(reward for _, reward in tries)
        pull = dict.fromkeys(TOOLS, 0.0)
        for action, reward in tries:
            ratio = chances[action["tool"]] / action["chance"]  # the rollout's policy is no longer this one
            pull[action["tool"]] += ratio * (reward - baseline) / count
            earned, mass = earned + ratio * reward, mass + ratio
        for word in policy.words(question):
            for tool in TOOLS:
                gradient[word][tool] += pull[tool] - chances[tool] * sum(pull.values())
    for word, slopes in gradient.items():
        row = weights.setdefault(word, dict.fromkeys(TOOLS, 0.0))
        for tool, slope in slopes.items():
            row[tool] += settings["learning_rate"] * (slope - settings["weight_decay"] * row[tool])
    curve.append(earned / mass)
    print(f"epoch {epoch + 1}: estimated reward {curve[-1]:.3f}")

Path("out/weights").write_text(json.dumps(weights, sort_keys=True))
Path("out/result.json").write_text(json.dumps({"curves": {"Estimated reward": curve}}))
