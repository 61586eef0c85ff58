"""The reference of the operations, from their declarations and their handlers' types."""

import typing
from collections.abc import Iterator
from typing import Any

from django.utils.module_loading import import_string

from apps.methods.contract import METHODS, common
from apps.methods.contract.terms import Operation, Write
from apps.methods.protocol import envelope
from apps.schemas import Document

INTRO = """# Operations

`sciencediscovery methods reference` writes this page. [The task backend](methods.md) has the envelope and the rules.

Every argument is required, unless it is marked `?`. A write (W) also takes `requestId` and `expectedRevision`, and its
`data` also has `receiptId`. All `data` has `revision`. An object argument may have more fields, which are kept.
"""


def markdown() -> str:
    shared: dict[str, str] = {}
    lines = [INTRO, "## Every actor of every method\n", *_table(common.EVERYWHERE, shared), *_shapes(shared, {})]
    for method in METHODS.values():
        own, shapes = import_string(f"apps.methods.{method.backend}"), dict(shared)
        lines += [f"\n## {method.title} (`{method.id}`)\n", f"Actors: {', '.join(method.actors)}.\n"]
        for part in (own.capabilities, own.state):
            fields = _describe(typing.get_type_hints(part)["return"], shapes, "serialization")
            lines.append(f"`{part.__name__}` has {fields}.\n")
        lines += _table([one for one in method.operations if one not in common.EVERYWHERE], shapes)
        lines += _shapes(shapes, shared)
    return "\n".join(lines) + "\n"


def _shapes(shapes: dict[str, str], listed: dict[str, str]) -> Iterator[str]:
    yield from ("", "| Shape | Fields |", "|---|---|")
    yield from (f"| {name} | {shapes[name]} |" for name in sorted(shapes.keys() - listed.keys()))


def _table(operations: typing.Sequence[Operation], shapes: dict[str, str]) -> Iterator[str]:
    yield from ("| Operation | Does | Arguments | `data` |", "|---|---|---|---|")
    for operation in operations:
        takes = _describe(operation.arguments, shapes, "validation")
        gives = _describe(typing.get_type_hints(envelope.handler_of(operation))["return"], shapes, "serialization")
        actors = f" For {', '.join(operation.actors)}." if operation.actors else ""
        yield f"| `{operation.name}` ({operation.mode}) | {operation.purpose}{actors} | {takes} | {gives} |"


def _describe(kind: type[Document], shapes: dict[str, str], mode: Any) -> str:
    schema = kind.model_json_schema(mode=mode)
    for name, shape in schema.get("$defs", {}).items():
        if shape.get("properties"):
            fields = _fields(shape, mode)
            assert shapes.setdefault(name, fields) == fields, f"two shapes are called {name}"
    of_every_write = [field.alias for field in Write.model_fields.values()] if issubclass(kind, Write) else []
    return _fields(schema, mode, of_every_write)


def _fields(schema: dict[str, Any], mode: str, leave_out: typing.Sequence[object] = ()) -> str:
    def field(name: str, shape: dict[str, Any]) -> str:
        optional = "?" if mode == "validation" and name not in schema.get("required", []) else ""
        notes = "; ".join(filter(None, [_type(shape), shape.get("description", "").rstrip(".")]))
        return f"`{name}`{optional}" + (f" ({notes})" if notes else "")

    return ", ".join(field(*item) for item in schema["properties"].items() if item[0] not in leave_out)


def _type(shape: dict[str, Any]) -> str:
    """A field's type for the reference, or "" for a scalar."""
    if "$ref" in shape:
        return str(shape["$ref"].rpartition("/")[2]).replace("Document", "")
    if "enum" in shape:
        return " / ".join(shape["enum"])
    if "anyOf" in shape:
        return " or ".join(filter(None, map(_type, shape["anyOf"])))
    inner = shape.get("items") or shape.get("additionalProperties")
    of = f" of {name}" if isinstance(inner, dict) and (name := _type(inner)) else ""
    return {"array": f"list{of}", "object": f"object{of}"}.get(shape.get("type", ""), "")
