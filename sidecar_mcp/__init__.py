"""The long-lived process that owns MCP and Composio connections for all turns."""
