"""Adding, listing, testing and removing webhooks. They hear of every session, so all of this is for admins."""

import asyncio

from aiohttp import web
from msgspec.structs import asdict

from hotbed.protocol.webhooks import AddedWebhook, NewWebhook, TestDelivery, WebhookInfo, WebhookList
from supervisor.api.replies import read_body
from supervisor.api.route import Route, delete, get, post
from supervisor.webhooks.endpoints import Webhook
from supervisor.webhooks.repository import Webhooks


class WebhookRoutes:
    def __init__(self, webhooks: Webhooks) -> None:
        self._webhooks = webhooks

    def table(self) -> list[Route]:
        return [
            get("/v1/webhooks", self.listing, "List webhooks, with their failures"),
            post("/v1/webhooks", self.add, "Add a webhook", body=NewWebhook, status=201),
            post("/v1/webhooks/{name}/test", self.test, "Send a test message"),
            delete("/v1/webhooks/{name}", self.remove, "Remove a webhook"),
        ]

    async def listing(self, _: web.Request) -> WebhookList:
        return WebhookList(list(map(self._webhooks.described, self._webhooks.names())))

    async def add(self, request: web.Request) -> AddedWebhook:
        webhook = Webhook.of(await read_body(request, NewWebhook))
        await asyncio.shield(self._webhooks.add(webhook))
        return AddedWebhook(**asdict(self._webhooks.described(webhook.name)), secret=webhook.secret)

    async def test(self, request: web.Request) -> TestDelivery:
        failure = await self._webhooks.sender(request.match_info["name"]).test()
        return TestDelivery(failure is None, failure.error if failure else None)

    async def remove(self, request: web.Request) -> WebhookInfo:
        removed = self._webhooks.described(request.match_info["name"])
        await asyncio.shield(self._webhooks.remove(removed.name))
        return removed
