"""Blank this machine's paths and the plan's variables in text that is meant to be shared."""

import re
from collections.abc import Callable

from apps.campaigns.rules.plan import Plan

_REST = r"""(?:/[^\s'"`,;:()<>\[\]]+)"""
_IN_PROSE = rf"""(?x:
    (?: (?<![\w/.)\]}}>]) | (?<=file://) | (?<=(?<![\w)\]])-[A-Za-z]) )  # also after `host:` and a flag such as -I
    /[\w.@+~-]+ {_REST}+
    | (?<![^\s'"`=:,(\[]) (?<![)\]]\s) /[A-Za-z][\w.-]*  # one name alone, where it is no division or closing tag
)"""
# In code, a slash before a name is more often a division or a regular expression.
_IN_CODE = rf"""(?x:
    (?<=['"`]) /[A-Za-z][\w.@+~-]* {_REST}*
    | (?: (?<![\w/.)\]}}>]) | (?<=file://) | (?<=-[A-Za-z]) )
      /(?:home|root|Users|mnt|media|srv|opt|var|tmp|usr|etc|data|scratch|work|nfs|lustre|gpfs) {_REST}+
)"""


def scrubber(plan: Plan, directory: str, *, code: bool = False) -> Callable[[str], str]:
    # The known paths go by name too, since the pattern cannot tell where a path with spaces ends.
    known = [directory, plan.repo]
    for placement in (plan, *plan.other_runners):
        known += [placement.python, *(given.path for given in placement.inputs.values())]
        known += [value for value in placement.env.values() if len(value) >= 8]
    names = map(re.escape, sorted(known, key=len, reverse=True))
    pattern = re.compile("|".join([*names, _IN_CODE if code else _IN_PROSE]))
    return lambda text: pattern.sub("[…]", text)
