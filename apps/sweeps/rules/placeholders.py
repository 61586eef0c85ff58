"""`{param:NAME}` and `{trial}` in a sweep's command and options."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from apps.sweeps.rules.space import NAME, as_text

TRIAL = "{trial}"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?:trial|param:({NAME}))\}}")  # not a shell's ${trial}, or Python's {param:.2f}


def names_in(template: Any) -> Iterator[str]:
    """The parameters that the texts of a JSON value name."""
    if isinstance(template, str):
        yield from (found[1] for found in _PLACEHOLDER.finditer(template) if found[0] != TRIAL)
    elif isinstance(template, list | dict):
        for part in template.values() if isinstance(template, dict) else template:
            yield from names_in(part)


def fill(template: Any, params: Mapping[str, Any], trial_name: str) -> Any:
    """Replace them in one pass, so that a value is never read as a placeholder, and a word stays one word."""
    if isinstance(template, str):
        return _PLACEHOLDER.sub(lambda found: trial_name if found[0] == TRIAL else as_text(params[found[1]]), template)
    if isinstance(template, dict):
        return {key: fill(part, params, trial_name) for key, part in template.items()}
    return [fill(part, params, trial_name) for part in template] if isinstance(template, list) else template
