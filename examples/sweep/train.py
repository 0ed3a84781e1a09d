"""One trial: fits y = 3x with a learning rate from its place in the array. It needs no packages."""

import json
import os
import sys
from pathlib import Path

trial = int(os.environ["GANGER_ARRAY_INDEX"])
rate = 0.02 * (trial + 1)
points = [(x / 2, 3 * x / 2) for x in range(-3, 4)]

weight = 0.0
for _ in range(3):
    weight -= rate * sum(2 * x * (weight * x - y) for x, y in points) / len(points)
loss = sum((weight * x - y) ** 2 for x, y in points) / len(points)

print(f"rate {rate:.3f}: loss {loss:.4f}")
results = Path(sys.argv[1])
results.mkdir(parents=True, exist_ok=True)
(results / f"{trial}.json").write_text(json.dumps({"trial": trial, "weight": weight, "loss": loss}))
