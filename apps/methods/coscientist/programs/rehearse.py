"""rehearse.py PROTOCOL RESULT: note what a protocol for a table would measure. The table itself is not here."""

from __future__ import annotations

import json
import math
import runpy
import sys
import traceback
from pathlib import Path


class Lab:
    def __init__(self) -> None:
        self.steps: list[dict[str, object]] = []

    def measure(self, sample: str, /, **conditions: float | str) -> None:
        if not isinstance(sample, str):
            raise TypeError("the first argument of measure is the id of one of the plan's samples")
        for name, value in conditions.items():
            is_number = isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)
            if not is_number and not isinstance(value, str):
                raise TypeError(f"{name} must be a finite number or a string")
        self.steps.append({"action": "measure", "place": sample, "values": conditions})


if __name__ == "__main__":
    protocol, result = sys.argv[1:]
    lab, diagnostics = Lab(), []
    try:
        if not callable(run := runpy.run_path(protocol).get("run")):
            raise NameError("the protocol must define run(lab)")
        run(lab)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == protocol]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        diagnostics.append({"code": type(error).__name__, "message": str(error)[:1000], "line": line})
    Path(result).write_text(json.dumps({"steps": lab.steps, "diagnostics": diagnostics}))
