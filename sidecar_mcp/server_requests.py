"""What a server asks of Hotbed: the roots, and input from the user."""

import os
from collections.abc import Collection
from pathlib import Path

from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types import (
    URL_ELICITATION_REQUIRED,
    ElicitRequestParams,
    ElicitRequestURLParams,
    ElicitResult,
    ListRootsResult,
)

from hotbed.settings.sources import Source
from sidecar_mcp.requester import Requester, requester_to_ask


async def list_roots(source: Source, context: ClientRequestContext) -> ListRootsResult:
    paths = (Path(os.path.normpath(os.path.join(source.workspace, root))) for root in source.address.roots)
    return ListRootsResult.model_validate(
        {"roots": [{"uri": path.as_uri(), "name": path.name} for path in paths]}
    )


async def elicit(
    waiting: Collection[Requester], context: ClientRequestContext, params: ElicitRequestParams
) -> ElicitResult:
    if (requester := await requester_to_ask(waiting)) is None:
        return ElicitResult(action="cancel")
    if isinstance(params, ElicitRequestURLParams):
        answer = await requester.elicit(params.message, {}, params.url)
    else:
        answer = await requester.elicit(params.message, params.requested_schema)
    return ElicitResult(action=answer.action, content=answer.content)


async def ask_for_visits(error: MCPError, requester: Requester) -> str:
    """For a call that is refused until the user has visited some pages. Returns what the model should know."""
    match error.error.data:
        case {"elicitations": [_, *_] as visits} if error.code == URL_ELICITATION_REQUIRED:
            for visit in map(ElicitRequestURLParams.model_validate, visits):
                if (await requester.elicit(visit.message, {}, visit.url)).action != "accept":
                    return f"\nThe user has to visit {visit.url} first, and has not."
            return "\nThe user has now done what it asked for, so call it again."
    return ""
