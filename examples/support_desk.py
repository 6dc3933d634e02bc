"""A shop's support desk on Hotbed: `python examples/support_desk.py CUSTOMER "MESSAGE"`.

The agent has a persona and two of the shop's own tools, and nothing else. A person approves each refund. The
answer is a `Resolution`, and an audit trail is taken from the feed of every session's events.
"""

import asyncio
import sqlite3
import sys
import tempfile
from dataclasses import dataclass
from typing import Annotated, Literal

import hotbed

AGENT = {
    "system_prompt": (
        "You are Mira, who answers the customers of a tea shop. Look an order up before you speak of it. "
        "Refund an order that arrived damaged or never came, and hand anything else that you cannot settle to a person."
    ),
    "tools": ["look_up_order", "refund_order"],
    "instructions": False,
    "memory": False,
}
ORDERS = """
CREATE TABLE orders (number INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INT, refund_id TEXT);
INSERT INTO orders VALUES (1001, 'ada', 'Teapot', 3400, NULL), (1002, 'bo', 'Sencha, 100 g', 1250, NULL);
"""
OrderNumber = Annotated[int, "As printed on the receipt"]


@dataclass
class Resolution:
    outcome: Literal["answered", "refunded", "needs_a_person"]
    reply: str


class Shop:
    def __init__(self) -> None:
        # By session, so that the model cannot choose whose orders it sees.
        self.customers: dict[str, str] = {}
        self._database = sqlite3.connect(":memory:")
        self._database.executescript(ORDERS)

    async def look_up_order(self, number: OrderNumber, request: hotbed.ToolRequest) -> dict[str, object]:
        """Show one of this customer's orders."""
        query = "SELECT item, cents, refund_id FROM orders WHERE number = ? AND customer = ?"
        row = self._database.execute(query, (number, self.customers[request.session_id])).fetchone()
        if row is None:
            raise hotbed.ToolError(f"This customer has no order {number}.")
        return {"item": row[0], "cents": row[1], "refunded": row[2] is not None}

    async def refund_order(self, number: OrderNumber, request: hotbed.ToolRequest) -> str:
        """Pay an order back in full."""
        order = await self.look_up_order(number, request)
        if order["refunded"]:
            raise hotbed.ToolError(f"Order {number} has been refunded already.")
        with self._database:
            self._database.execute(
                "UPDATE orders SET refund_id = ? WHERE number = ?", (request.request_id, number)
            )
        return f"Refunded {order['cents']} cents."


async def ask_the_manager(request: hotbed.PermissionRequest) -> bool:
    print(f"Allow {request.tool_name} with {request.tool_args}? [y/N]", flush=True)
    return (await asyncio.to_thread(sys.stdin.readline)).strip().lower() == "y"


async def audit(feed: hotbed.AsyncFeed) -> None:
    """Until the turn ends. A real backend would keep one feed for all sessions, and store its `position`."""
    async for event in feed:
        if event.event_type == "tool_call" and event.payload["phase"] == "completed":
            print(f"audit: {event.payload['tool_name']} -> {event.payload['result']!r}")
        elif event.event_type in ("run_completed", "run_failed"):
            print(f"audit: {event.event_type}")
            return


async def answer(
    shop: Shop, client: hotbed.AsyncClient, workspace: str, customer: str, message: str
) -> Resolution:
    session = await client.session(
        workspace=workspace,
        agent=AGENT,
        tools=[hotbed.tool(shop.look_up_order, read_only=True), hotbed.tool(shop.refund_order, confirm=True)],
        metadata={"customer": customer},
        permission_mode="workspace",  # `full` would ask nobody
        on_permission=ask_the_manager,
    )
    shop.customers[session.id] = customer
    feed = await client.events(sessions=[session.id], deltas=False)
    try:
        resolution, _ = await asyncio.gather(session.ask(message, Resolution), audit(feed))
    finally:
        feed.close()
    return resolution


async def main(customer: str, message: str) -> None:
    with tempfile.TemporaryDirectory() as workspace:
        async with hotbed.AsyncClient() as client:
            resolution = await answer(Shop(), client, workspace, customer, message)
    print(f"{resolution.outcome}: {resolution.reply}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        asyncio.run(main(*sys.argv[1:]))
    except hotbed.HotbedError as error:
        sys.exit(error.message)
