"""An operation as an MCP tool: its arguments, its entry in the list, and its call."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, get_origin

import pydantic
from mcp import types
from pydantic import Field

from apps.accounts.users import Caller
from apps.api.calls import Call, Page, ToolCall, perform, result_type
from apps.api.declare import Operation
from apps.schemas import Arguments, Line, PathText

PAGE = 10  # rows of a list, which keeps a reply within a few kB
# What a tool takes besides its operation's own arguments.
ADDED: dict[str, Any] = {
    **dict.fromkeys(["run_id", "experiment_id", "sweep_id", "command_id", "sync_id", "job", "pack"], (Line, ...)),
    **dict.fromkeys(["session", "task_id", "campaign_id"], (Line | None, None)),
    "directory": (PathText | None, Field(None, description="Instead of campaign_id.")),
    "offset": (Annotated[int, Field(ge=0, le=10**9)], 0),
}
# The server's instructions explain these once, since an agent pays for every word of the list in each turn.
EXPLAINED_ONCE = ("session", "task_id", "request_id", "wait_seconds", "offset")
# An agent that we start has one Session and one Task.
FIXED_FOR_OUR_AGENTS = ("session", "task_id")
# The server checks these, and a refusal names the limit.
LEFT_OUT = {"title", "minLength", "maxLength", "maxItems", "maxProperties", "propertyNames", "additionalProperties"}
LARGE = 10_000  # a maximum of this size or more guides nobody


class Tool:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.group, _, self.name = operation.options["tool"].partition("/")
        added = [name for subject in operation.tool_subjects for name in subject.tool_arguments]
        added += ["task_id"] if "under_task" in operation.options else []
        added += ["offset"] if get_origin(result_type(operation)) is Page else []
        fields = {name: ADDED[name] for name in added}
        if "waits" in operation.options:
            fields["wait_seconds"] = (Annotated[float, Field(ge=0)], operation.options["waits"])
        self.arguments = pydantic.create_model(self.name, __base__=operation.arguments, **fields)

    def is_for(self, caller: Caller) -> bool:
        return not (caller.bounds and self.operation.options.get("outside_only"))

    def call(self, caller: Caller, data: dict[str, Any], call_id: str) -> dict[str, Any]:
        kind, sent = self.operation.arguments, dict[str, Any]()
        call = Call(kind, caller, data, tool=ToolCall(self.name, call_id))
        if not self.operation.options.get("unparsed"):
            sent = dict(parsed := self.arguments.parse(data))
            call.data = parsed.only(kind)
            call.wait_seconds, call.task_id = sent.get("wait_seconds", 0), sent.get("task_id")
        result = perform(call, sent)
        if not isinstance(result, Page):
            return dict(result.plain())
        count, end = result.count(), sent["offset"] + self.operation.options.get("rows", PAGE)
        rows = [row.plain() for row in result.documents(result.rows[sent["offset"] : end])]
        return {"count": count, "next_offset": end if end < count else None, self.operation.collection: rows}

    def listed(self, *, for_our_agent: bool) -> types.Tool:
        left_out = FIXED_FOR_OUR_AGENTS if for_our_agent else ()
        properties = {name: shape for name, shape in self._schema["properties"].items() if name not in left_out}
        hints = {"readOnlyHint": True} if self.operation.read_only else {}
        return types.Tool(
            name=self.name,
            description=self.operation.description("MCP"),
            inputSchema=self._schema | {"properties": properties},
            annotations=types.ToolAnnotations(**hints or {"destructiveHint": "destructive" in self.operation.options}),
        )

    @functools.cached_property
    def _schema(self) -> dict[str, Any]:
        whole = self.arguments.model_json_schema(by_alias=False)
        schema = _compact(whole, whole.pop("$defs", {}))
        schema.pop("description", None)
        schema["properties"].pop("only_files", None)  # the CLI's way to push what it has just uploaded
        if listed := self.operation.options.get("listed"):
            schema["properties"] = {
                name: one for name, one in schema["properties"].items() if name in (*listed, *EXPLAINED_ONCE)
            }
        if self.operation.options.get("unparsed"):
            schema.pop("required", None)
        explained = {*EXPLAINED_ONCE, *self.operation.options.get("undescribed", Arguments).model_fields}
        for name in schema["properties"].keys() & explained:
            schema["properties"][name].pop("description", None)
        return schema


def _compact(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> dict[str, Any]:
    """Without what a model does not need to make a good call. An optional argument may still be sent as null."""
    shape = {key: value for key, value in schema.items() if key not in LEFT_OUT}
    if "$ref" in shape:
        return _compact(definitions[shape.pop("$ref").rpartition("/")[2]] | shape, definitions)
    if shape.get("default", 0) is None and "anyOf" in shape:
        shape["anyOf"] = [one for one in shape["anyOf"] if one != {"type": "null"}]
    if len(shape.get("anyOf", ())) == 1:
        return _compact(shape.pop("anyOf")[0] | shape, definitions)
    if "anyOf" in shape:
        shape["anyOf"] = [_compact(one, definitions) for one in shape["anyOf"]]
    if "items" in shape:
        shape["items"] = _compact(shape["items"], definitions)
    if "properties" in shape:
        shape["properties"] = {name: _compact(one, definitions) for name, one in shape["properties"].items()}
    shape.pop("patternProperties", None)
    uninformative = {
        "default": shape.get("default") in (None, "", [], {}, False),
        "maximum": shape.get("maximum", 0) >= LARGE,
        "minimum": shape.get("minimum") == 0,
        "exclusiveMinimum": shape.get("exclusiveMinimum") == 0,
        "pattern": shape.get("pattern") == r"\S",
    }
    return {key: value for key, value in shape.items() if not uninformative.get(key)}
