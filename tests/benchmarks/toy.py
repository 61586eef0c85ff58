"""A pack of the sample project, whose scores do not depend on this machine's speed."""

import json

from tests import sample


def write(folder, **changes):
    defaults = {name: value for name, value in sample.SETTINGS.items() if name not in ("include", "python")}
    for name in ("measure_command", "quality_command"):
        defaults[name] = defaults[name].replace("{protocol}", "{protocol}/checks")
    manifest = {"id": "toy", "version": "1", "title": "Toy", "summary": "s", "candidate_files": ["solver.py"]}
    manifest["defaults"] = defaults | {"rounds": 1, "repetitions": 1, "warmups": 0} | changes.pop("defaults", {})
    files = {
        name.replace("repo/", "baseline/").replace("protocol/", "checks/"): t for name, t in sample.files().items()
    }
    sample.write(folder, files | {"task.json": json.dumps(manifest | changes), "TASK.md": "Lower the score."})
    return folder
