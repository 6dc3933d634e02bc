"""Turns variables, config keys and request fields into settings, refusing a bad one by name."""

import difflib
import os
import re
from collections.abc import Mapping
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta

from hotbed.errors import HotbedError
from hotbed.settings.declared import PERMISSION, TOKEN_VARIABLE, DaemonSettings, TurnSettings
from hotbed.settings.host_patterns import parse_pattern

Values = dict[str, Any]  # parsed, by setting name

TURN = {field.name: field for field in msgspec.structs.fields(TurnSettings)}
DAEMON = {field.name: field for field in msgspec.structs.fields(DaemonSettings)}
_ALL = TURN | DAEMON
_SWITCH = dict.fromkeys(("0", "false", "off", "no"), False) | dict.fromkeys(("1", "true", "on", "yes"), True)


def variable(name: str) -> str:
    return f"HB_{name.upper()}"


_VARIABLES = tuple(map(variable, _ALL))
PERMISSION_VARIABLES = {variable(name) for name, field in TURN.items() if PERMISSION in get_args(field.type)}
_KNOWN_VARIABLES = {
    *_VARIABLES,
    "HB_HOME",
    "HB_URL",
    "HB_CA_FILE",
    "HB_WORKSPACE",
    TOKEN_VARIABLE,
    "HB_LINEAGE",
}


def only(names: Mapping[str, object], values: Values) -> Values:
    return {name: value for name, value in values.items() if name in names}


def from_environment(env: Mapping[str, str]) -> Values:
    given = {name: env[name] for name in _VARIABLES if name in env}
    return from_keys(given, "the environment")


def likely_typos(env: Mapping[str, str]) -> list[str]:
    """Warnings, not errors: other programs have variables that start with HB_ too."""
    unknown = (name for name in env if name.startswith("HB_") and name not in _KNOWN_VARIABLES)
    return [
        f"{name} is not a setting. Did you mean {close}?"
        for name in unknown
        for close in difflib.get_close_matches(name, _KNOWN_VARIABLES, 1, 0.85)
    ]


def from_keys(given: Mapping[str, Any], source: str) -> Values:
    """`given` may spell a setting `standby_max` or `HB_STANDBY_MAX`. A blank value is an unset one."""
    values: Values = {}
    for key, raw in given.items():
        name = key.strip().lower().replace("-", "_").removeprefix("hb_")
        if name not in _ALL:
            hints = [f" Did you mean {close}?" for close in difflib.get_close_matches(name, _ALL, 1)]
            raise HotbedError("bad_setting", f"{key!r} in {source} is not a setting.{''.join(hints)}")
        value = raw.strip() if isinstance(raw, str) else raw
        if value is None or value == "":
            continue
        try:
            values[name] = _convert(name, value)
        except (ValueError, msgspec.ValidationError):
            problem = f"{key} in {source} is {raw!r}, but must be {_expected(name)}."
            raise HotbedError("bad_setting", problem) from None
    return values


def _convert(name: str, value: Any) -> Any:
    field = _ALL[name]
    if isinstance(field.default, bool):
        value = _SWITCH.get(str(value).lower(), value)
    elif isinstance(value, str) and _number(name, int):
        value = int(value)
    elif isinstance(value, str) and _number(name, float):
        value = float(value)
    elif isinstance(value, str) and isinstance(field.default, tuple):
        value = [item.strip() for item in re.split("[,:]" if _holds_paths(name) else ",", value)]
        value = [item for item in value if item]
    elif isinstance(value, str) and choices(name):
        value = value.lower()
    converted = msgspec.convert(value, field.type)
    if _holds_hosts(name):
        for entry in converted:
            parse_pattern(entry)
    return tuple(map(_absolute, converted)) if _holds_paths(name) else converted


def _number(name: str, kind: type) -> Meta | None:
    """Its bounds, if the setting is one of that kind. It may be optional."""
    base, meta = get_args(_ALL[name].type)[:2]
    if get_origin(base) is Union:
        base, meta = get_args(get_args(base)[0])
    return meta if base is kind else None


def _holds_paths(name: str) -> bool:
    return "paths" in (get_args(_ALL[name].type)[1].extra or {})


def _holds_hosts(name: str) -> bool:
    return "hosts" in (get_args(_ALL[name].type)[1].extra or {})


def _absolute(path: str) -> str:
    if not os.path.isabs(expanded := os.path.expanduser(path)):
        raise ValueError(path)
    return expanded


def choices(name: str) -> tuple[str, ...]:
    base = get_args(_ALL[name].type)[0]
    return get_args(base) if get_origin(base) is Literal else ()


def _expected(name: str) -> str:
    field = _ALL[name]
    if isinstance(field.default, bool):
        return "on or off (1 or 0, true or false)"
    if number := _number(name, int):
        return f"a whole number, {number.ge} or more"
    if number := _number(name, float):
        return f"a number such as 2.50, {number.ge} or more"
    if _holds_hosts(name):
        return "a list of HOST, *.HOST or HOST:PORT, separated by commas, with no scheme or path"
    if isinstance(field.default, tuple):
        return "a list of absolute paths" if _holds_paths(name) else "a list of names"
    return f"one of {', '.join(choices(name))}" if choices(name) else "text"
