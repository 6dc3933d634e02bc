"""The request and the reply of `GET /v1/agents`."""

from msgspec import Struct

from hotbed.protocol.api import Body


class AgentsQuery(Body):
    workspace: str


class ListedAgent(Struct):
    name: str
    description: str
    path: str


class AgentList(Struct):
    """By name. `warnings` tell of files that are left out, or not followed in full."""

    agents: list[ListedAgent]
    warnings: list[str]
