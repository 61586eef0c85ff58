"""Everything that a user or an agent can ask for.

An operation is declared in `operations/` and carried out by the function of the same name in `handlers/`. Its REST
view, OpenAPI entry, MCP tool, CLI command, page action and reference entry all follow from the declaration.
"""
