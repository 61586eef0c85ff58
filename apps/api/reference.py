"""The reference page of the manual, from the declarations."""

from collections.abc import Iterator

from apps.api import operations
from apps.api.declare import Operation

INTRO = """# Reference

`sciencediscovery reference` writes this page from the declarations in `apps/api/operations/`.
[REST and MCP](api.md) has the conventions, and `/api/docs` on a server has every reply's fields.

"Where" gives the subcommand of `sciencediscovery`, the REST route, and the MCP tool with its group.
Arguments are given here as MCP and the CLI's JSON spell them. REST has them in camelCase, and the CLI as flags.
Those in bold are required, and `--help` on a command explains each. The role is the least that the caller needs.
A `PATCH` keeps whatever you leave out.
"""
PATCH_NOTE = " What is left out stays as it is."  # the introduction says it once
COLUMNS = ["| Does | Role | Where | Arguments |", "|---|---|---|---|"]


def markdown() -> str:
    lines = [INTRO]
    for module in operations.modules():
        heading = module.__name__.rpartition(".")[2].capitalize()
        lines += [f"## {heading}\n", *COLUMNS, *map(_row, operations.declared_in(module)), ""]
    return "\n".join(lines)


def _row(operation: Operation) -> str:
    fields = operation.arguments.model_fields.items()
    arguments = ", ".join(f"**{name}**" if field.is_required() else name for name, field in fields)
    does = operation.description("CLI")
    if operation.method == "PATCH":
        does = does.removesuffix(PATCH_NOTE)
    return f"| {does} | {operation.role} | {'<br>'.join(_names(operation))} | {arguments} |"


def _names(operation: Operation) -> Iterator[str]:
    if command := operation.options.get("command"):
        yield f"`{command}`"
    if operation.route:
        route = operation.route.replace("<", "{").replace(">", "}")
        yield f"`{operation.method} /api/{route}`"
    if tool := operation.options.get("tool"):
        group, _, name = tool.partition("/")
        yield f"Tool `{name}` ({group})"
