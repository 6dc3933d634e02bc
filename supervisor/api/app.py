"""The routes."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from hotbed.protocol import api
from supervisor.api import openapi
from supervisor.api.agent_routes import AgentRoutes
from supervisor.api.checkpoint_routes import CheckpointRoutes
from supervisor.api.command_routes import CommandRoutes
from supervisor.api.daemon_routes import DaemonRoutes
from supervisor.api.feed_routes import FeedRoutes
from supervisor.api.inbox_routes import InboxRoutes
from supervisor.api.job_routes import JobRoutes
from supervisor.api.mcp_routes import McpRoutes
from supervisor.api.model_routes import ModelRoutes
from supervisor.api.replies import reply
from supervisor.api.route import get
from supervisor.api.rule_routes import RuleRoutes
from supervisor.api.schedule_routes import ScheduleRoutes
from supervisor.api.session_routes import SessionRoutes
from supervisor.api.settings_routes import SettingsRoutes
from supervisor.api.token_routes import TokenRoutes
from supervisor.api.tool_routes import ToolRoutes
from supervisor.api.turn_routes import TurnRoutes
from supervisor.api.usage_routes import UsageRoutes
from supervisor.api.webhook_routes import WebhookRoutes
from supervisor.api.worktree_routes import WorktreeRoutes
from supervisor.doctor.examination import Doctor
from supervisor.schedules.scheduler import Scheduler
from supervisor.state import DaemonState
from supervisor.status import StatusReporter
from supervisor.webhooks.repository import Webhooks


def build_app(
    daemon: DaemonState,
    status: StatusReporter,
    doctor: Doctor,
    scheduler: Scheduler,
    webhooks: Webhooks,
    stop: Callable[[bool], None],
    restart: Callable[[bool], Awaitable[None]],
    reload: Callable[[], list[str]],
) -> web.Application:
    async def show_schema(_: web.Request) -> web.Response:
        return reply(openapi.document(routes))

    routes = [
        *TurnRoutes(daemon).table(),  # first, since the router tries a prefix's routes in order
        *ToolRoutes(daemon).table(),
        *SessionRoutes(daemon).table(),
        *SettingsRoutes(daemon).table(),
        *CommandRoutes(daemon).table(),
        *AgentRoutes(daemon).table(),
        *RuleRoutes(daemon).table(),
        *CheckpointRoutes(daemon).table(),
        *JobRoutes(daemon).table(),
        *InboxRoutes(daemon).table(),
        *FeedRoutes(daemon).table(),
        *WorktreeRoutes(daemon).table(),
        *TokenRoutes(daemon).table(),
        *ScheduleRoutes(daemon, scheduler).table(),
        *WebhookRoutes(webhooks).table(),
        *McpRoutes(daemon).table(),
        *ModelRoutes(daemon).table(),
        *UsageRoutes(daemon).table(),
        *DaemonRoutes(daemon, status, doctor, stop, restart, reload).table(),
        get("/openapi.json", show_schema, "This document", scope="any"),
    ]
    app = web.Application(client_max_size=api.BODY_LIMIT + 1)
    app.add_routes(route.definition() for route in routes)
    return app
