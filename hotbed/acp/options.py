"""What an editor's user can choose for a session: its mode, its model and how hard that thinks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from hotbed.acp.editor import Update
from hotbed.errors import HotbedError
from hotbed.protocol.effective_settings import EffectiveSettings
from hotbed.protocol.models import UsableModel
from hotbed.settings.declared import MODES, PermissionMode, ThinkingLevel, narrowed
from hotbed.settings.harnesses import BUILT_IN
from hotbed.ui.models import summary

PLAN = "plan"
_MODES = {
    "read-only": ("Read-only", "Reads and runs commands, and changes nothing"),
    "ask": ("Ask", "Asks before each change and each command"),
    "workspace": ("Workspace", "Changes the project's files and runs commands in the sandbox without asking"),
    "full": ("Full access", "Never asks, and has no sandbox"),
    PLAN: ("Plan", "Changes nothing until you accept its plan"),
}
_SETTINGS = {"mode": "permission_mode", "model": "model", "thinking": "thinking"}  # by the option's id


def settings_for(option: str, value: object) -> dict[str, object]:
    """The daemon checks the model. Plan mode is no setting, so it gives none."""
    allowed = {"mode": list(_MODES), "thinking": get_args(ThinkingLevel)}
    if option not in _SETTINGS:
        raise HotbedError("bad_request", f"There is no option {option!r}. There are: {', '.join(_SETTINGS)}.")
    if option in allowed and value not in allowed[option]:
        raise HotbedError("bad_request", f"`{option}` must be one of: {', '.join(allowed[option])}.")
    if not (isinstance(value, str) and value.strip()):
        raise HotbedError("bad_request", f"`{option}` must be a name.")
    return {} if (option, value) == ("mode", PLAN) else {_SETTINGS[option]: value}


def within_limit(settings: Mapping[str, object], limit: PermissionMode | None) -> dict[str, object]:
    mode = settings.get("permission_mode")
    return {**settings, "permission_mode": next((narrowed(m, limit) for m in MODES if m == mode), None)}


@dataclass
class EditorOptions:
    settings: EffectiveSettings
    models: Sequence[UsableModel] = ()

    @property
    def is_built_in(self) -> bool:
        """Another harness has its own model, and no plan mode."""
        return self.settings.harness == BUILT_IN

    @property
    def mode(self) -> str:
        return PLAN if self.settings.plan else self.settings.permission_mode

    def state(self) -> Update:
        """As in the reply that opens a session. `modes` is for editors that lack config options."""
        modes = {"currentModeId": self.mode, "availableModes": self._modes("id")}
        return {"modes": modes, "configOptions": self.config_options()}

    def config_options(self) -> list[Update]:
        options = [_select("mode", "mode", self.mode, self._modes("value"))]
        if not self.is_built_in:
            return options
        if model := self.settings.model:
            about = {model: ""} | {each.model: summary(each) for each in self.models}
            models = [{"value": name, "name": name, "description": text} for name, text in about.items()]
            options.append(_select("model", "model", model, models))
        levels = [{"value": level, "name": level.capitalize()} for level in get_args(ThinkingLevel)]
        return [*options, _select("thinking", "thought_level", self.settings.thinking, levels)]

    def _modes(self, key: str) -> list[Update]:
        return [
            {key: mode, "name": name, "description": description}
            for mode, (name, description) in _MODES.items()
            if mode != PLAN or self.is_built_in
        ]


def _select(option: str, category: str, current: str, choices: list[Update]) -> Update:
    return {
        "type": "select",
        "id": option,
        "name": option.capitalize(),
        "category": category,
        "currentValue": current,
        "options": choices,
    }
