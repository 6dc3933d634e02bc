"""A session's past, as `session/load` sends it."""

from hotbed.acp.updates import EditorView, usage_update
from hotbed.client.session import AsyncSession
from hotbed.ui import items
from hotbed.ui.history import HistoryReducer

_ITEMS_PER_WRITE = 200


async def replay(session: AsyncSession, view: EditorView, window: int | None) -> None:
    history, shown, tokens = HistoryReducer(), list[items.Item](), 0
    async for record in session.history():
        shown += history.reduce(record)
        if usage := record.get("usage"):
            tokens = usage["input_tokens"] + usage["output_tokens"]
        elif record["type"] in ("compaction", "rewind"):  # the next turn will tell
            tokens = 0
        if len(shown) >= _ITEMS_PER_WRITE:
            await view.show(shown)
            shown.clear()
    await view.show([*shown, *history.finish()])
    if tokens and window:
        await view.send(usage_update(tokens, window, (await session.info()).get("cost_usd")))
