"""`{param:NAME}` and `{trial}` in a sweep's command and options."""

import re
from collections.abc import Iterator
from typing import Any

from apps.sweeps.rules.space import NAME

TRIAL = "{trial}"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?:trial|param:({NAME}))\}}")  # not a shell's ${trial}, or Python's {param:.2f}


def names_in(template: Any) -> Iterator[str]:
    """The parameters that the texts of a JSON value name."""
    if isinstance(template, str):
        yield from (found[1] for found in _PLACEHOLDER.finditer(template) if found[0] != TRIAL)
    elif isinstance(template, list | dict):
        for part in template.values() if isinstance(template, dict) else template:
            yield from names_in(part)


def with_trial(template: Any, name: str) -> Any:
    """Put in the trial's name. Its experiment fills in the parameters itself, so that a rerun can change them."""
    if isinstance(template, str):
        return _PLACEHOLDER.sub(lambda found: name if found[0] == TRIAL else found[0], template)
    if isinstance(template, dict):
        return {key: with_trial(part, name) for key, part in template.items()}
    return [with_trial(part, name) for part in template] if isinstance(template, list) else template
