"""Runs in the Claude Agent SDK's own virtualenv: `WORKSPACE PROMPT`.

For each line of input it runs a turn in a new session, whose only tool is a Python function, and prints how often
that was called.
"""

import asyncio
import sys
from typing import Any

import claude_agent_sdk as sdk

calls: list[int] = []


async def look_up(arguments: dict[str, Any]) -> dict[str, Any]:
    calls.append(arguments["number"])
    return {"content": [{"type": "text", "text": f"Order {arguments['number']} has shipped."}]}


async def turn(workspace: str, prompt: str) -> None:
    tool = sdk.tool("look_up", "Look an order up.", {"number": int})(look_up)
    options = sdk.ClaudeAgentOptions(
        cwd=workspace,
        model="claude-sonnet-4-5",
        system_prompt="You answer the customers of a shop.",
        tools=[],
        setting_sources=[],
        mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[tool])},
        allowed_tools=["mcp__shop__look_up"],
    )
    async with sdk.ClaudeSDKClient(options) as client:
        await client.query(prompt)
        async for _ in client.receive_response():
            pass


for _ in sys.stdin:
    calls.clear()
    asyncio.run(turn(*sys.argv[1:]))
    print(len(calls), flush=True)
