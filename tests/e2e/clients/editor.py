"""An editor made of the protocol's SDK, which checks every message against its schema."""

import asyncio
import contextlib
import json

import acp
from acp import schema

from tests.support.daemon import PATIENCE_S
from tests.support.manual import examples, with_scripts


class Editor:
    def __init__(self, *choices):
        self.updates, self.asked, self.choices = [], [], list(choices)
        self.heard = asyncio.Event()

    async def session_update(self, update, **_):
        self.updates.append(update)
        self.heard.set()

    async def request_permission(self, tool_call, options, **_):
        self.asked.append(tool_call.tool_call_id)
        kind = self.choices.pop(0)
        chosen = next(option.option_id for option in options if option.kind == kind)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    async def gets(self, kind, **fields):
        async with asyncio.timeout(PATIENCE_S):
            while not (found := [each for each in self.of(kind) if fields.items() <= dict(each).items()]):
                self.heard.clear()
                await self.heard.wait()
        return found[0]

    @property
    def conversation(self):
        """The kinds of its messages and calls, which alone come in a fixed order."""
        kinds = (update.session_update for update in self.updates)
        return [kind for kind in kinds if kind.endswith("_chunk") or kind.startswith("tool_call")]


@contextlib.asynccontextmanager
async def agent_for(editor, env, *arguments, **capabilities):
    """Started as the docs tell an editor to."""
    entry = json.loads(*examples("editors.md", "json"))["agent_servers"]["Hotbed"]
    async with acp.spawn_agent_process(
        editor,
        entry["command"],
        *entry["args"],
        *arguments,
        env=with_scripts(env),
        use_unstable_protocol=True,
    ) as (
        agent,
        _,
    ):
        offered = schema.ClientCapabilities.model_validate(capabilities)
        assert (await agent.initialize(protocol_version=1, client_capabilities=offered)).protocol_version == 1
        yield agent


def words(text):
    return [schema.TextContentBlock(type="text", text=text)]
