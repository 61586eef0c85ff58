"""Static checks of an Opentrons protocol.

It will share a process with the simulator, and later run on the robot. So it is kept to the Protocol API and to
arithmetic, which shuts the plain ways to forge its steps or to act otherwise on the robot. Python has others: this is a
hurdle, and no proof.
"""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator

from apps.methods.coscientist.rules.steps import Diagnostic

PLAIN_MODULES = ("math", "itertools")
API_MODULES = ("opentrons.protocol_api", "opentrons.types")
_IMPORTS = "It may import math and itertools, and protocol_api and types from opentrons"
_BARRED_NAMES = re.compile(
    r"__.*|open|eval|exec|compile|[gs]etattr|delattr|globals|locals|vars|input|breakpoint|help|license|exit|quit"
)
# What is private, leads to the interpreter's frames, or tells a rehearsal from a run.
_BARRED_ATTRIBUTES = re.compile(r"_.*|(gi|cr|ag|tb|f)_(frame|code|back|globals|locals|builtins)|is_simulating|broker")
_ENCODING = re.compile(r"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*+(?!utf-?8\s)", re.IGNORECASE)


def hidden_characters(code: str) -> list[Diagnostic]:
    """Find characters and encodings that would make Python read other code than a person sees."""
    found = [
        Diagnostic(code="hidden_character", message=f"Remove the character U+{ord(one):04X}.", line=number)
        for number, line in enumerate(code.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"), 1)
        for one in sorted(set(line) - {"\t"})
        if unicodedata.category(one) in ("Cc", "Cf", "Zl", "Zp")
    ]
    if _ENCODING.match(code.removeprefix("\ufeff")):
        found.append(Diagnostic(code="hidden_character", message="It may declare no encoding but UTF-8.", line=1))
    return found


def objections(code: str) -> list[Diagnostic]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code.removeprefix("\ufeff"))
    except SyntaxError as error:
        return [Diagnostic(code="SyntaxError", message=f"{error.msg}.", line=error.lineno)]
    except (RecursionError, MemoryError):
        return [Diagnostic(code="SyntaxError", message="It is nested too deeply.")]
    found = {(getattr(node, "lineno", 0), what) for node, what in (*_barred(tree), *_forbidden_imports(tree))}
    return [
        Diagnostic(code="not_allowed", message=f"A protocol may not use {what[:300]}.", line=line)
        for line, what in sorted(found)
    ]


def _barred(tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and _BARRED_NAMES.fullmatch(node.id):
            yield node, f"the name {node.id}"
        elif isinstance(node, ast.Attribute | ast.MatchClass):
            names = [node.attr] if isinstance(node, ast.Attribute) else node.kwd_attrs
            yield from ((node, f"the attribute {name}") for name in names if _BARRED_ATTRIBUTES.fullmatch(name))


def _forbidden_imports(tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Find forbidden imports. The API's modules may give only classes and constants: other names reach any module."""
    modules, nodes = set[str](), list(ast.walk(tree))
    for node in nodes:
        for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
            whole = f"{source}.{name.name}" if source else name.name
            is_public = not name.name.startswith("_")
            if whole in API_MODULES and (source or name.asname):
                modules.add(name.asname or name.name)
            elif not (
                ((source or whole) in PLAIN_MODULES and is_public) or (source in API_MODULES and name.name[0].isupper())
            ):
                yield node, f"{whole}. {_IMPORTS}"
    proper = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr[0].isupper()}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in modules and node not in proper:
            yield node, f"{node.id} but to name one of its classes or constants"
