"""The two MCP endpoints, whose tools are the operations that declare one."""
