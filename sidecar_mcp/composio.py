"""Composio as a source of tools, through its official API client, which sends no telemetry."""

import asyncio
import hashlib
import mimetypes
from collections.abc import Awaitable, Callable
from functools import reduce
from operator import getitem
from typing import Any

import httpx
import msgspec
from composio_client import APIError, APIStatusError, AsyncComposio
from msgspec.structs import replace

from hotbed.protocol.records import Text
from hotbed.protocol.sidecar import Invoke, Returned, ServerRequest, SidecarAnswer, Unavailable, Upload
from hotbed.protocol.tool_spec import ToolCatalogue
from sidecar_mcp.composio_files import with_paths_for_files
from sidecar_mcp.connection import SourceConnection, SourceError, http_options
from sidecar_mcp.definitions import PAGES_LIMIT, specs_of
from sidecar_mcp.requester import Requester

_PAGE = 100
_POLL_S = 1.0
_CONSENT_S = 300


async def _every(method: Callable[..., Awaitable[Any]], **query: Any) -> list[Any]:
    items = []
    for _ in range(PAGES_LIMIT):
        page = await method(limit=_PAGE, **query)
        items += page.items
        if not page.next_cursor:
            return items
        query["cursor"] = page.next_cursor
    raise SourceError(f"a list goes on past {PAGES_LIMIT} pages")


class ComposioConnection(SourceConnection):
    async def run(self) -> None:
        address = self.source.address
        self.protocol, self._user = "composio", address.user
        self._versions: dict[str, str] = {}
        self._toolkits: dict[str, str] = {}
        self._http = httpx.AsyncClient(timeout=30, **http_options(address))
        self._api = AsyncComposio(
            api_key=address.headers["x-api-key"], base_url=address.url, http_client=self._http
        )
        async with self._api:
            await self.hold_open()

    async def catalogue(self) -> ToolCatalogue:
        toolkits = sorted({account.toolkit.slug for account in await self._accounts(statuses=["ACTIVE"])})
        lists = await asyncio.gather(
            *(_every(self._api.tools.list, toolkit_slug=slug, toolkit_versions="latest") for slug in toolkits)
        )
        tools = [tool for listed in lists for tool in listed if not tool.is_deprecated]
        self._versions = {tool.slug: tool.version for tool in tools}
        self._toolkits = {
            tool.slug: slug for slug, listed in zip(toolkits, lists, strict=True) for tool in listed
        }
        name, definitions, files = self.source.rules.name, [], {}
        for tool in tools:
            schema, files[tool.slug] = with_paths_for_files(tool.input_parameters)
            definitions.append(_as_mcp(tool, schema))
        specs = specs_of(definitions, lambda problem: self.context.log("mcp_tool_skipped", name, problem))
        # These act on a person's accounts, where nothing can be undone.
        destructive = {tool.slug for tool in tools if "destructiveHint" in (tool.tags or ())}
        return ToolCatalogue(
            tuple(replace(spec, confirm=spec.name in destructive, files=files[spec.name]) for spec in specs)
        )

    async def answer(self, request: ServerRequest, requester: Requester) -> SidecarAnswer:
        if not isinstance(request, Invoke):
            return Unavailable("Composio has only tools")
        arguments = msgspec.json.decode(request.arguments)
        for upload in request.uploads:
            *parents, last = upload.place
            try:
                reduce(getitem, parents, arguments)[last] = await self._upload(request.tool, upload)
            except (APIError, httpx.HTTPError, SourceError) as error:
                problem = (
                    f"The call was not made: {upload.name} was not uploaded: {self.context.explain(error)}"
                )
                return Returned((Text(problem),), failed=True)
        return await self._call(request.tool, arguments)

    async def _upload(self, tool: str, upload: Upload) -> dict[str, str]:
        """Returns what stands for the file in the arguments."""
        media_type = mimetypes.guess_type(upload.name)[0] or "application/octet-stream"
        reply = await self._api.files.with_raw_response.create_presigned_url(
            filename=upload.name,
            md5=hashlib.md5(upload.data, usedforsecurity=False).hexdigest(),
            mimetype=media_type,
            tool_slug=tool,
            toolkit_slug=self._toolkits[tool],
        )
        slot: Any = await reply.json()  # the SDK's type reads the URL from a deprecated field
        headers = {"Content-Type": media_type}  # the signature covers it
        if (slot.get("metadata") or {}).get("storage_backend") == "azure_blob_storage":
            headers["x-ms-blob-type"] = "BlockBlob"
        response = await self._http.put(slot["new_presigned_url"], content=upload.data, headers=headers)
        if not response.is_success:  # the library's own error would show the signed URL
            raise SourceError(f"Composio's storage answered HTTP {response.status_code}")
        return {"name": upload.name, "mimetype": media_type, "s3key": slot["key"]}

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Returned:
        once = self._api.with_options(max_retries=0, timeout=None)  # the SDK would repeat it after a 5xx
        try:
            result = await once.tools.execute(
                tool, arguments=arguments, user_id=self._user, version=self._versions[tool]
            )
        except APIStatusError as error:
            if error.status_code >= 500 or error.status_code == 408:
                raise
            return Returned((Text(f"Composio refused the call: {self.context.explain(error)}"),), failed=True)
        data = msgspec.json.encode(result.data).decode()
        return Returned((Text(data if result.successful else result.error or data),), not result.successful)

    async def accounts(self) -> list[dict[str, str]]:
        found = await self._accounts()
        return [{"toolkit": each.toolkit.slug, "status": each.status, "id": each.id} for each in found]

    async def connect(self, toolkit: str, show: Callable[[str], Awaitable[None]]) -> None:
        """Returns once the user has agreed, at the address that `show` is given."""
        if await self._accounts(toolkit_slugs=[toolkit], statuses=["ACTIVE"]):
            return
        link = await self._api.link.create(
            auth_config_id=await self._auth_config(toolkit), user_id=self._user
        )
        await show(link.redirect_url)
        for _ in range(int(_CONSENT_S / _POLL_S)):
            status = (await self._api.connected_accounts.retrieve(link.connected_account_id)).status
            if status == "ACTIVE":
                return
            if status not in ("INITIALIZING", "INITIATED"):
                raise SourceError(f"the connection to {toolkit} ended as {status}")
            await asyncio.sleep(_POLL_S)
        raise SourceError(f"{toolkit} was not connected within {_CONSENT_S} s")

    async def disconnect(self, toolkit: str) -> None:
        accounts = [a for a in await self._accounts(toolkit_slugs=[toolkit]) if a.toolkit.slug == toolkit]
        if not accounts:
            raise SourceError(f"{toolkit} is not connected")
        for account in accounts:
            await self._api.connected_accounts.delete(account.id)

    async def _accounts(self, **query: Any) -> list[Any]:
        return await _every(self._api.connected_accounts.list, user_ids=[self._user], **query)

    async def _auth_config(self, toolkit: str) -> str:
        for config in await _every(self._api.auth_configs.list, toolkit_slug=toolkit):
            if config.status == "ENABLED":
                return str(config.id)
        created = await self._api.auth_configs.create(
            toolkit={"slug": toolkit}, auth_config={"type": "use_composio_managed_auth"}
        )
        return created.auth_config.id


def _as_mcp(tool: Any, schema: Any) -> dict[str, Any]:
    return {
        "name": tool.slug,
        "description": tool.description,
        "inputSchema": schema,
        "annotations": {tag: True for tag in tool.tags or () if tag.endswith("Hint")},
    }
