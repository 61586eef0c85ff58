"""A pack's optimization.py, as the judge reads it. docs/writing-packs.md describes these names."""

from __future__ import annotations

import importlib
import json
import math
import re
from pathlib import Path
from typing import Any, Dict

import numpy as np

Cases = Dict[str, Dict[str, Any]]

REQUIRED = ("FUNCTION", "TIMED_CASES", "OUTPUT_DTYPE", "RTOL", "ATOL", "make_inputs", "reference")


class BrokenPack(Exception):
    pass


class Task:
    def __init__(self) -> None:
        module = self._module = importlib.import_module("optimization")
        missing = [name for name in REQUIRED if not hasattr(module, name)]
        if missing:
            raise BrokenPack(f"optimization.py must define {', '.join(missing)}.")
        self.function: str = module.FUNCTION
        self.timed: Cases = module.TIMED_CASES
        self.untimed: Cases = getattr(module, "UNTIMED_CASES", {})
        self.dtype: str = np.dtype(module.OUTPUT_DTYPE).name
        self.rtol: float = module.RTOL
        self.atol: float = module.ATOL
        self.warmup_calls: int = getattr(module, "WARMUP_CALLS", 1)
        self.timed_calls: int = getattr(module, "TIMED_CALLS", 3)
        demands = {
            'FUNCTION must be "module:function"': re.fullmatch(r"[\w.]+:\w+", str(self.function)),
            "TIMED_CASES must map one or more names to dicts of parameters": self.timed and _are_cases(self.timed),
            "UNTIMED_CASES must map names to dicts of parameters": _are_cases(self.untimed),
            "RTOL and ATOL must be finite, and 0 or more": all(0 <= each < math.inf for each in (self.rtol, self.atol)),
            "WARMUP_CALLS must be 0 or more": self.warmup_calls >= 0,
            "TIMED_CALLS must be 1 or more": self.timed_calls >= 1,
        }
        for demand, met in demands.items():
            if not met:
                raise BrokenPack(f"In optimization.py, {demand}.")

    def draw(self, rng: np.random.Generator, case: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """New arguments, and the right output for them."""
        arguments = self._module.make_inputs(rng, **case)
        if not isinstance(arguments, dict):
            raise BrokenPack("In optimization.py, make_inputs must return a dict of keyword arguments.")
        wanted = np.asarray(self._module.reference(**{name: _read_only(value) for name, value in arguments.items()}))
        if not np.isfinite(wanted).all():
            raise BrokenPack(f"In optimization.py, reference returned values that are not finite, for {case}.")
        return arguments, wanted

    def mismatch(self, output: Any, wanted: Any) -> str | None:
        if not np.isfinite(output).all():
            return f"{np.count_nonzero(~np.isfinite(output))} of {output.size} values are NaN or infinite"
        wanted = wanted.astype(np.result_type(wanted, np.float64), copy=False)
        excess = np.abs(output - wanted) - (self.atol + self.rtol * np.abs(wanted))
        wrong = np.count_nonzero(excess > 0)
        if not wrong:
            return None
        worst = tuple(int(index) for index in np.unravel_index(excess.argmax(), excess.shape))
        return (
            f"{wrong} of {output.size} values are outside the tolerance (atol {self.atol:g}, rtol {self.rtol:g}); "
            f"the worst, at {list(worst)}, is {output[worst]:.7g} and should be {wanted[worst]:.7g}"
        )


def held_out(folder: Path | None) -> Cases:
    """The folder is empty until the final."""
    if folder is None or not any(folder.iterdir()):
        return {}
    cases: Cases = json.loads((folder / "cases.json").read_text(encoding="utf-8-sig"))
    return cases


def _are_cases(cases: object) -> bool:
    return isinstance(cases, dict) and all(isinstance(case, dict) for case in cases.values())


def _read_only(value: Any) -> Any:
    """A reference that worked in place would change what the candidate is given."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
