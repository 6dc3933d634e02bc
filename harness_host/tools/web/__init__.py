"""The `web_fetch` tool. aiohttp and the HTML converter are imported on first use, not by the fork server."""
