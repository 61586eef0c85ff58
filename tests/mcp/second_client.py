"""Run by an interpreter that has version 2 of the MCP SDK. It prints what that client finds at a server."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def code_of(call):
    try:
        await call
    except MCPError as error:
        return error.code


async def visit(url):
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        return {
            "version": client.protocol_version,
            "listed": "session_list" in [tool.name for tool in (await client.list_tools()).tools],
            "called": "sessions" in (await client.call_tool("session_list", {})).structured_content,
            "guide": (await client.read_resource("sciencediscovery://guide")).contents[0].text[:3],
            "errors": [await code_of(client.call_tool("x", {})), await code_of(client.read_resource("x://y"))],
        }


print(json.dumps(asyncio.run(visit(sys.argv[1]))))
