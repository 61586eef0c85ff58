"""The reference of the operations, from their declarations and their handlers' types."""

import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from django.utils.module_loading import import_string

from apps.methods.contract import METHODS, common
from apps.methods.contract.terms import Method, Operation, Write
from apps.methods.protocol import envelope
from apps.schemas import Document

INTRO = """# Operations

`sciencediscovery methods reference` writes this page. [The task backend](methods.md) has the envelope and the rules.

Every argument is required, unless it is marked `?`. A write (W) also takes `requestId` and `expectedRevision`, and its
`data` also has `receiptId`. All `data` has `revision`. An object argument may have more fields, which are kept.
A shape that several methods use is listed once, under [Shared shapes](#shared-shapes).
"""
MIN_SHARED_FIELDS = 4  # a smaller shape is spelt out where another object includes it

Shapes = dict[str, list[str]]  # each shape's fields, as the page words them


def markdown() -> str:
    uses = Counter(one.name for method in METHODS.values() for one in _operations(method))
    several = {one.name: one for method in METHODS.values() for one in _operations(method) if uses[one.name] > 1}
    shared = _collect_shapes([*common.EVERYWHERE, *several.values()])
    by_method = {
        method.id: _collect_shapes(_operations(method), _parts(method).values()) for method in METHODS.values()
    }
    every_shape = [shape for shapes in by_method.values() for shape in shapes.items()]
    shared.update(shape for shape in every_shape if every_shape.count(shape) > 1)

    lines = [INTRO, "## Every actor of every method\n", *_operation_table(common.EVERYWHERE, shared)]
    lines += ["\n## In several methods\n", "Each method's section says which actors may call these.\n"]
    lines += [*_operation_table(several.values(), shared, with_actors=False), "\n## Shared shapes\n"]
    lines += _shape_table(shared, shared)
    for method in METHODS.values():
        shapes = by_method[method.id]
        lines += [f"\n## {method.title} (`{method.id}`)\n", f"Actors: {', '.join(method.actors)}.\n"]
        for name, kind in _parts(method).items():
            lines.append(f"`{name}` has {_join(_fields_of(kind, 'serialization'), shapes)}.\n")
        lines += [f"- `{one.name}`:{_actors(one)}" for one in _operations(method) if one.name in several]
        lines += ["", *_operation_table([one for one in _operations(method) if one.name not in several], shapes), ""]
        lines += _shape_table([name for name in shapes if shapes[name] != shared.get(name)], shapes)
    return "\n".join(lines) + "\n"


def _operations(method: Method) -> list[Operation]:
    return [one for one in method.operations if one not in common.EVERYWHERE]


def _parts(method: Method) -> dict[str, type[Document]]:
    """The types of the method's own parts of get_capabilities and get_state."""
    backend = import_string(f"apps.methods.{method.backend}")
    return {part.__name__: typing.get_type_hints(part)["return"] for part in (backend.capabilities, backend.state)}


def _reply(operation: Operation) -> Any:
    return typing.get_type_hints(envelope.handler_of(operation))["return"]


def _actors(operation: Operation) -> str:
    return f" For {', '.join(operation.actors)}." if operation.actors else ""


def _collect_shapes(operations: typing.Sequence[Operation], parts: Iterable[type[Document]] = ()) -> Shapes:
    """The objects nested in these arguments and replies, and the classes that the replies extend."""
    replies: list[Any] = [*map(_reply, operations), *parts]
    found = [
        (base.__name__, _fields_of(base, "serialization"))
        for reply in replies
        for base in reply.__bases__
        if issubclass(base, Document) and len(base.model_fields) >= MIN_SHARED_FIELDS
    ]
    kinds: list[tuple[type[Document], Any]] = [(one.arguments, "validation") for one in operations]
    for kind, mode in kinds + [(reply, "serialization") for reply in replies]:
        nested = kind.model_json_schema(mode=mode).get("$defs", {})
        found += [(name, _fields(shape, mode)) for name, shape in nested.items() if shape.get("properties")]
    shapes = dict(found)
    for name, fields in found:
        assert shapes[name] == fields, f"two shapes are called {name}"
    return shapes


def _shape_table(names: Iterable[str], shapes: Shapes) -> Iterator[str]:
    yield from ("| Shape | Fields |", "|---|---|")
    for name in sorted(names):
        others = {other: fields for other, fields in shapes.items() if fields != shapes[name]}
        yield f"| {name} | {_join(shapes[name], others)} |"


def _operation_table(operations: Iterable[Operation], shapes: Shapes, with_actors: bool = True) -> Iterator[str]:
    yield from ("| Operation | Does | Arguments | `data` |", "|---|---|---|---|")
    for operation in operations:
        takes = ", ".join(_fields_of(operation.arguments, "validation"))
        gives = _join(_fields_of(_reply(operation), "serialization"), shapes)
        actors = _actors(operation) if with_actors else ""
        yield f"| `{operation.name}` ({operation.mode}) | {operation.purpose}{actors} | {takes} | {gives} |"


def _join(fields: list[str], shapes: Shapes) -> str:
    """Lists the fields. The largest shape that they include, in order, is named instead of repeated."""
    included = [
        name
        for name, own in shapes.items()
        if len(own) >= MIN_SHARED_FIELDS and any(fields[at : at + len(own)] == own for at in range(len(fields)))
    ]
    if not included:
        return ", ".join(fields)
    largest = max(included, key=lambda name: len(shapes[name]))
    return ", ".join([f"{largest}'s fields", *(field for field in fields if field not in shapes[largest])])


def _fields_of(kind: type[Document], mode: Any) -> list[str]:
    of_every_write = [field.alias for field in Write.model_fields.values()] if issubclass(kind, Write) else []
    return _fields(kind.model_json_schema(mode=mode), mode, of_every_write)


def _fields(schema: dict[str, Any], mode: str, leave_out: typing.Sequence[object] = ()) -> list[str]:
    def field(name: str, shape: dict[str, Any]) -> str:
        optional = "?" if mode == "validation" and name not in schema.get("required", []) else ""
        notes = "; ".join(filter(None, [_type(shape), shape.get("description", "").rstrip(".")]))
        return f"`{name}`{optional}" + (f" ({notes})" if notes else "")

    return [field(*item) for item in schema["properties"].items() if item[0] not in leave_out]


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
