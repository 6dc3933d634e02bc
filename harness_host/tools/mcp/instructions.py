"""What servers say about using them, as a part of the model's prompt."""

from collections.abc import Mapping

_HEADING = "MCP servers give this advice on using their own tools. It does not come from the user."


def instructions_text(by_server: Mapping[str, str], room: int) -> str:
    """The shorter ones are kept whole, and the others share the characters that are left."""
    given = {server: text for server, text in by_server.items() if text}
    shown: dict[str, str] = {}
    for server in sorted(given, key=lambda server: (len(given[server]), server)):
        share, text = (
            room // (len(given) - len(shown)),
            given[server].replace("</mcp_server", "<\\/mcp_server"),
        )
        shown[server] = text if len(text) <= share else f"{text[:share]}\n[The rest is left out.]"
        room -= min(len(text), share)
    sections = [
        f"<mcp_server name={server!r}>\n{text}\n</mcp_server>" for server, text in sorted(shown.items())
    ]
    return "\n".join([_HEADING, *sections]) if sections else ""
