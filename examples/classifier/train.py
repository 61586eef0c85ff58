"""Fit a logistic regression to two overlapping clouds of points. Usage: train.py LEARNING_RATE MODEL_FILE"""

import json
import math
import os
import random
import sys
from pathlib import Path

rate, model = float(sys.argv[1]), Path(sys.argv[2])
generator = random.Random(0)
points = [([generator.gauss(label, 0.7), generator.gauss(-label, 0.7), 1.0], label) for label in [0, 1] * 150]
training, held_out = points[:200], points[200:]
weights = [0.0, 0.0, 0.0]


def predict(features):
    score = sum(weight * feature for weight, feature in zip(weights, features))
    return 1 / (1 + math.exp(-max(-30, min(30, score))))


for epoch in range(1, 21):
    for features, label in training:
        error = predict(features) - label
        weights = [weight - rate * error * feature for weight, feature in zip(weights, features)]
    loss = -sum(math.log(abs(1 - label - predict(features))) for features, label in held_out) / len(held_out)
    print(f"epoch {epoch}: held-out loss {loss:.4f}")
    with Path(os.environ["SCIENCEDISCOVERY_METRICS"]).open("a") as curves:  # the run's page draws these
        print(json.dumps({"step": epoch, "loss": loss}), file=curves)

model.parent.mkdir(parents=True, exist_ok=True)
model.write_text(json.dumps({"learning_rate": rate, "weights": weights}))
