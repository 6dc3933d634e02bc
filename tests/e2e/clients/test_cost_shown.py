"""A session's cost, where people look for it. An input token is a cent."""

import asyncio

import pytest

from hotbed.scripted import Reply
from tests.e2e.clients.editor import Editor, agent_for, words


@pytest.fixture(autouse=True)
def priced(daemon, model):
    (daemon.home / "config.toml").write_text(
        "providers.openai.models.scripted.prices = { input = 10_000, output = 0 }"
    )
    model.script = lambda _: Reply("ok", input_tokens=125)


def test_the_chat_shows_each_turns_cost_and_the_total_and_names_the_limit(terminal, daemon):
    daemon.env["HB_MAX_COST_USD"] = "2"
    chat = terminal("chat", "one").sees("out · $1.25")
    chat.type("two\r").sees("context · $2.50")
    chat.type("three\r").sees("stopped at the limit HB_MAX_COST_USD")


def test_an_editor_is_told_the_total_after_each_turn_and_on_loading(daemon, workspace):
    async def main():
        editor = Editor()
        async with agent_for(editor, daemon.env) as agent:
            session = {"session_id": (await agent.new_session(cwd=str(workspace))).session_id}
            for _ in range(2):
                await agent.prompt(prompt=words("go"), **session)
            await agent.load_session(cwd=str(workspace), **session)
        return [(update.cost.amount, update.cost.currency) for update in editor.of("usage_update")]

    assert asyncio.run(main()) == [(1.25, "USD"), (2.5, "USD"), (2.5, "USD")]
