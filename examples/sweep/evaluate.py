"""Picks the best of a sweep's trials, tries it on a new point, and saves it as model.json."""

import json
import sys
from pathlib import Path

trials = [json.loads(file.read_text()) for file in Path(sys.argv[1]).glob("*.json")]
best = min(trials, key=lambda trial: trial["loss"])
print(f"the best of {len(trials)} is trial {best['trial']}: f(10) = {10 * best['weight']:.1f}")
Path("model.json").write_text(json.dumps(best) + "\n")
