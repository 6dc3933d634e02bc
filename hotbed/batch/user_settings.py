"""How a task's own choices combine with the user's variables and `config.toml`."""

import os

from msgspec.structs import replace

from hotbed.batch.tasks import Task
from hotbed.settings import parsing
from hotbed.settings.agents import AgentDefinition
from hotbed.settings.declared import PermissionMode, TurnSettings, narrowed
from hotbed.settings.home import Home
from hotbed.settings.keys import read_keys
from hotbed.settings.logins import read_user_config
from hotbed.settings.secrets import saved_secrets, secrets_in, without_secrets


class UserSettings:
    def __init__(self, home: Home) -> None:
        """Raises HotbedError."""
        config = read_user_config(home)
        values = config.values | parsing.from_environment(os.environ)
        self._settings = TurnSettings(**parsing.only(parsing.TURN, values))
        self.secrets = secrets_in(os.environ, config) | saved_secrets(read_keys(home))
        self.tool_env = without_secrets(os.environ, config, self.secrets)

    def complete(self, task: Task, model: str | None, mode: PermissionMode | None) -> Task:
        """With the command's options and these settings filled in. A task can narrow the mode, and never widen it."""
        limit = mode or self._settings.permission_mode
        agent_mode = task.agent.permission_mode if isinstance(task.agent, AgentDefinition) else None
        asked = task.permission_mode or agent_mode or mode
        is_default = asked is None and limit == "workspace"  # so that a named agent's own mode applies
        return replace(
            task,
            model=task.model or model,
            max_cost_usd=self._settings.max_cost_usd if task.max_cost_usd is None else task.max_cost_usd,
            permission_mode=None if is_default else narrowed(limit, asked),
            network_allow=tuple(dict.fromkeys((*self._settings.network_allow, *task.network_allow))),
        )

    def chosen_by(self, task: Task) -> dict[str, object]:
        """As a turn's settings. The daemon adds the user's."""
        names = ("model", "permission_mode", "max_cost_usd", "max_steps", "network_allow")
        return {name: value for name in names if (value := getattr(task, name)) not in (None, ())}

    def for_check(self, task: Task) -> TurnSettings:
        """A test suite writes files, even where the agent was only to read."""
        mode: PermissionMode = "full" if task.permission_mode == "full" else "workspace"
        return replace(self._settings, permission_mode=mode, plan=False)
