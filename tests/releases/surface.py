"""The names by which programs reach this version: REST routes, MCP tools, and the CLI's commands."""

import re

import typer
from drf_spectacular.generators import SchemaGenerator

from apps.api.mcp.server import experiment_tools, tools
from sciencediscovery.cli.main import build


def surface():
    """Each name, with the parameters that it takes."""
    schema = SchemaGenerator().get_schema(public=True)
    endpoints = {"/mcp": tools, "/mcp/sii": experiment_tools}
    listed = {
        route: [tool.listed(for_our_agent=False).model_dump() for tool in endpoint.tools.values()]
        for route, endpoint in endpoints.items()
    }
    return dict(sorted([*routes(schema), *mcp_tools(listed), *commands(typer.main.get_command(build()))]))


def routes(schema):
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            fields = schema["components"]["schemas"].get(body.get("$ref", "").rpartition("/")[2], {})
            query = [one["name"] for one in operation.get("parameters", []) if one["in"] == "query"]
            yield f"{method.upper()} {re.sub('{[^}]*}', '{}', path)}", sorted([*query, *fields.get("properties", [])])


def mcp_tools(listed):
    for route, some in listed.items():
        yield from ((f"{route} {tool['name']}", sorted(tool["inputSchema"]["properties"])) for tool in some)


def commands(command, words="sciencediscovery"):
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {word}")
    options = [one for one in command.params if one.param_type_name == "option"]
    positionals = [one for one in command.params if one not in options]
    flags = [flag + "..." * one.multiple for one in options for flag in (*one.opts, *one.secondary_opts)]
    places = [f"argument {place}" + "..." * (one.nargs == -1) for place, one in enumerate(positionals, 1)]
    yield words, sorted([*flags, *places])
