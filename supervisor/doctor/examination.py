"""`POST /v1/doctor`: every check, each with its fix."""

import asyncio
import os

from hotbed.errors import HotbedError
from hotbed.protocol.doctor import Check, DoctorReport, Examine, Probe
from hotbed.protocol.events import now
from hotbed.protocol.frames import TurnKind
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home
from supervisor.doctor.checks import check_disk, check_harness, check_path, check_windows
from supervisor.doctor.mcp import check_servers
from supervisor.doctor.probing import run_probe
from supervisor.processes.children import Children
from supervisor.profiles.resolved import Resolved
from supervisor.state import DaemonState
from supervisor.store.rows import SessionRow
from supervisor.store.session import StoredSession
from supervisor.turns.request import StoredRequest

_SAVE_KEYS = "For a service, run `hotbed service install` from a shell that has the key."


class Doctor:
    def __init__(self, home: Home, daemon: DaemonState, children: Children) -> None:
        self._home, self._daemon, self._children = home, daemon, children

    async def examine(self, workspace: str, body: Examine) -> DoctorReport:
        # One that is never stored: a profile is resolved for a session.
        row = SessionRow(".doctor", workspace, now(), harness="")
        session = StoredSession(row, self._home, self._daemon.database)
        resolved, checks = await self._resolve(session, body)
        if resolved and resolved.profile.harness:  # it brings its own model, tools and MCP servers
            turn_checks = [asyncio.to_thread(check_harness, resolved.profile.harness, row.workspace)]
        else:
            turn_checks = [
                run_probe(self._children, self._probe(row.workspace, resolved)),
                check_servers(self._daemon, row.workspace, body),
            ]
        groups = await asyncio.gather(
            *turn_checks,
            self._check_restart(session, resolved),
            asyncio.to_thread(check_path, (body.env or {}).get("PATH")),
            asyncio.to_thread(check_disk, self._home),
        )
        checks += [check for group in groups for check in group]
        if resolved:
            checks += check_windows(resolved.served.values())
            for check in checks:
                check.detail, check.fix = map(resolved.profile.redact, (check.detail, check.fix))
        return DoctorReport(all(check.status != "fail" for check in checks), checks)

    async def _resolve(self, session: StoredSession, body: Examine) -> tuple[Resolved | None, list[Check]]:
        try:
            profiles = self._daemon.profiles
            first = await profiles.resolve(session, body)
            await profiles.models.rates_of(first)  # waits for the catalogue
            profiles.models.ask_servers_again(first)
            resolved = await profiles.resolve(session, body)
        except HotbedError as error:
            name, fix = {
                "no_model": ("model", f"Set up one of those. {_SAVE_KEYS}"),
                "no_key": ("keys", _SAVE_KEYS),
            }.get(error.type, ("config", "Correct that setting."))
            return None, [Check(name, "fail", error.message, fix)]
        warnings = [
            Check("config", "warn", text, "Do that, if you want it to apply.") for text in resolved.warnings
        ]
        return resolved, warnings or [Check("config", "ok", "The settings are valid.")]

    def _probe(self, workspace: str, resolved: Resolved | None) -> Probe:
        folders = (workspace, self._home.state, self._home.config)
        if resolved is None:
            return Probe([], TurnSettings(), *folders, {"PATH": os.defpath})
        profile = resolved.profile
        endpoints = dict.fromkeys(filter(None, (profile.model, profile.fast_model, profile.fallback_model)))
        return Probe(list(endpoints), profile.settings, *folders, resolved.tool_env)

    async def _check_restart(self, session: StoredSession, resolved: Resolved | None) -> list[Check]:
        """Whether a prompt that was waiting at a restart would find its key again."""
        try:
            if resolved:
                await StoredRequest.of(TurnKind.PROMPT, (), resolved).resolve(session, self._daemon.profiles)
        except HotbedError:
            detail = (
                "The daemon does not have this shell's key, so a turn that waits through a restart fails."
            )
            return [Check("keys", "warn", detail, f"{_SAVE_KEYS} Otherwise run `hotbed stop`.")]
        return []
