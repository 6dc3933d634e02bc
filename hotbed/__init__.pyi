from hotbed.client.blocking import Client as Client
from hotbed.client.blocking import Feed as Feed
from hotbed.client.blocking import Session as Session
from hotbed.client.blocking import Turn as Turn
from hotbed.client.client import AsyncClient as AsyncClient
from hotbed.client.feed import AsyncFeed as AsyncFeed
from hotbed.client.session import AsyncSession as AsyncSession
from hotbed.client.tools import Tool as Tool
from hotbed.client.tools import ToolError as ToolError
from hotbed.client.tools import ToolRequest as ToolRequest
from hotbed.client.tools import tool as tool
from hotbed.client.turn import AsyncTurn as AsyncTurn
from hotbed.client.turn import Decision as Decision
from hotbed.client.turn import Event as Event
from hotbed.client.turn import PermissionRequest as PermissionRequest
from hotbed.client.turn import Result as Result
from hotbed.errors import HotbedError as HotbedError

__version__: str
