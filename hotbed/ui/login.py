"""Setting up a provider: choose it, check its key, and save both. It asks only where there is a terminal."""

import os
import sys
from collections.abc import Mapping

import click

from hotbed.client.blocking import Client
from hotbed.errors import HotbedError
from hotbed.protocol.models import ProviderStatus, UsableModels
from hotbed.settings.clouds import AWS_REGION, VERTEX_PROJECT
from hotbed.settings.keys import keys_file, read_keys
from hotbed.settings.logins import (
    account_variables,
    login_variables,
    read_user_config,
    replace_variables,
    save_model,
)
from hotbed.settings.profile import OLLAMA
from hotbed.settings.providers import BUILT_IN, key_variables, vendor_of
from hotbed.settings.short_names import matching
from hotbed.settings.vendors import VENDORS, Provider
from hotbed.ui.models import summary, usable_models
from hotbed.ui.terminal import inert

_LONGEST_KEY = 16_384
_MODELS_IN_A_MENU = 15
_CLOUD_QUESTIONS = {"bedrock": ("AWS region", AWS_REGION[0]), "vertex": ("Project id", VERTEX_PROJECT[0])}
_COMPATIBLE = "openai"


def log_in(
    client: Client,
    name: str | None = None,
    *,
    url: str = "",
    model: str = "",
    check: bool = True,
    key_on_stdin: bool = False,
) -> str:
    """Returns the provider's chosen model. Raises HotbedError or click.Abort, and then has saved nothing."""
    require_local(client)
    home, asks = client.home, sys.stdin.isatty() and not key_on_stdin
    config, saved = read_user_config(home), read_keys(home)
    if name is None and not asks:
        raise HotbedError("bad_request", "Without a terminal, name the provider: `hotbed login PROVIDER`.")
    name = name or _choose_provider(client)
    provider = provider_named(name, config.providers)
    if model and not check and "/" not in model:
        problem = f"{model!r} may be a short name, which `--no-check` cannot look up."
        raise HotbedError("bad_request", f"{problem} Give the model in full, as `--model {name}/NAME`.")
    model = model.removeprefix(f"{name}/") if name == _COMPATIBLE else model
    given = {variable: value for variable in account_variables(provider) if (value := _exported(variable))}
    given |= _address(name, provider, url, saved, asks)
    given |= _key(provider, asks, key_on_stdin)
    if _lacks_key(provider, given):
        raise HotbedError(
            "bad_request", f"{name} needs a key. Paste it, export {provider.api_key_env}, or use --key-stdin."
        )
    if name == _COMPATIBLE and provider.base_url_env not in given:
        name = "openai-responses"  # for OpenAI's own models

    if check:
        offer = _checked(client, name, provider, given, asks)
        model = _listed_as(name, model or _choose_model(name, offer, asks), offer)
    model = f"{name}/{model.removeprefix(f'{name}/')}" if model else _default_model(name)

    replace_variables(home, login_variables(provider), given)
    if given:
        _say(f"Saved {', '.join(sorted(given))} in {keys_file(home)}, which the agent's tools cannot read.")
    save_model(home, model)
    client.call("POST", "/v1/reload")
    _say(f"New sessions use {model}.")
    _warn_of_overrides(given | {"HB_MODEL": model})
    return model


def require_local(client: Client) -> None:
    if client.url:
        raise HotbedError("bad_request", "A remote daemon has its own keys. Do this on its machine.")


def provider_named(name: str, tables: Mapping[str, Provider]) -> Provider:
    known = {**BUILT_IN, **tables}
    if name not in known:
        # Not quoted, since it may be a key that was given in the provider's place.
        raise HotbedError("bad_request", f"There is no such provider. Choose from: {', '.join(known)}.")
    return known[name]


def _choose_provider(client: Client) -> str:
    statuses = usable_models(client, os.environ, detect=True).providers
    statuses.sort(key=lambda status: status.state != "ready")
    rows = [f"{status.title}{_note(status)}" for status in statuses]
    names = [status.name for status in statuses]
    while (answer := _menu("Provider", rows, names, names[0])) not in names:
        _say("Give one of the numbers.")
    return answer


def _note(status: ProviderStatus) -> str:
    if status.state != "ready":
        return ""
    return " (running)" if status.name in VENDORS and VENDORS[status.name].is_local else " (set up)"


def _address(name: str, provider: Provider, url: str, saved: Mapping[str, str], asks: bool) -> dict[str, str]:
    variable, vendor = provider.base_url_env, vendor_of(provider)
    if url and not variable:
        raise HotbedError("bad_request", f"The address of {name} is set in config.toml.")
    if not (url or _exported(variable)) and variable:
        if vendor.is_local or not (provider.base_url or vendor.cloud):
            url = saved.get(variable) or provider.base_url
            url = click.prompt("Address", default=url or None, err=True) if asks else url
        elif asks and name == _COMPATIBLE:
            url = click.prompt("Address (Enter for OpenAI itself)", "", show_default=False, err=True)
    return {variable: _one_line(url, "address")} if url.strip() else {}


def _key(provider: Provider, asks: bool, on_stdin: bool) -> dict[str, str]:
    """One that may be needless is asked for only once the server has wanted it."""
    vendor, variable = vendor_of(provider), provider.api_key_env
    exported = {name: value for name in key_variables(provider) if (value := _exported(name))}
    if not exported and (shared := _exported(vendor.shared_key_env)):
        exported = {variable: shared}
    if on_stdin:
        key = sys.stdin.buffer.read(_LONGEST_KEY + 1).decode("utf-8-sig", "replace")
        if not (variable and key.strip()):
            problem = "There is no key on standard input." if variable else "This provider takes no key."
            raise HotbedError("bad_request", problem)
    elif asks and variable and not vendor.is_local:
        otherwise = "the one that is exported" if exported else "your AWS credentials"
        key = _ask_for_key(f"API key (Enter for {otherwise})" if exported or vendor.cloud else "API key")
    else:
        key = ""
    return {variable: _one_line(key, "key").removeprefix(f"{variable}=")} if key.strip() else exported


def _lacks_key(provider: Provider, given: Mapping[str, str]) -> bool:
    """At an address of the user's own, only the server can tell."""
    vendor = vendor_of(provider)
    may_do_without = vendor.is_local or vendor.cloud or provider.api_key or provider.base_url_env in given
    names = key_variables(provider)
    return bool(names) and not (may_do_without or given.keys() & names)


def _ask_for_key(question: str) -> str:
    return str(click.prompt(question, "", hide_input=True, show_default=False, err=True))


def _checked(
    client: Client, name: str, provider: Provider, given: dict[str, str], asks: bool
) -> UsableModels:
    """Adds to `given` whatever more it has to ask for."""
    cloud, tries = vendor_of(provider).cloud, 3
    while True:
        env = {key: value for key, value in os.environ.items() if key != "HB_MODEL"} | given
        offer = usable_models(client, env, provider=name)
        [status] = offer.providers
        if status.state in ("ready", "unchecked"):
            _say(status.detail)
            return offer
        tries -= 1
        if asks and tries and status.state == "refused" and provider.api_key_env:
            _say(status.detail)
            given[provider.api_key_env] = _one_line(_ask_for_key("API key"), "key")
        elif asks and cloud and _CLOUD_QUESTIONS[cloud][1] in status.detail and tries:
            question, variable = _CLOUD_QUESTIONS[cloud]
            given[variable] = _one_line(click.prompt(question, err=True), question)
        else:
            hint = {"refused": "`--key-stdin` reads a key.", "unreachable": "`--no-check` saves anyway."}
            raise HotbedError(
                "auth_failed", f"{status.detail} Nothing was saved. {hint.get(status.state, '')}".strip()
            )


def _choose_model(name: str, offer: UsableModels, asks: bool) -> str:
    if not (default := offer.default or next((each.model for each in offer.models), "")):
        fix = "`ollama pull` one" if name == OLLAMA else "Load one"
        raise HotbedError("no_model", f"{name} has no model that can call tools. {fix}, or give --model.")
    if not asks:
        return default
    shown = sorted(offer.models, key=lambda each: each.model != default)[:_MODELS_IN_A_MENU]
    names = [each.model.partition("/")[2] for each in shown]
    rows = [f"{each:44} {summary(model)}".rstrip() for each, model in zip(names, shown, strict=True)]
    more = len(offer.models) - len(shown)
    question = f"Model, by number or name ({more} more are not shown)" if more else "Model, by number or name"
    return _menu(question, rows, names, default.partition("/")[2])


def _listed_as(name: str, model: str, offer: UsableModels) -> str:
    """A short name becomes the full one. One that is not listed may be an alias or a deployment."""
    model, names = model.removeprefix(f"{name}/"), [each.model.partition("/")[2] for each in offer.models]
    found = [model] if model in names else matching(model, names, (offer.default or "").partition("/")[2])
    if len(found) > 1:
        raise HotbedError("bad_request", f"The model {model!r} could be any of: {', '.join(found)}.")
    if names and not found:
        _say(f"warning: {name} does not list {model}.")
    return f"{name}/{found[0] if found else model}"


def _default_model(name: str) -> str:
    if name not in VENDORS or not VENDORS[name].default_model:
        raise HotbedError("bad_request", f"{name} has no default model. Give --model.")
    return f"{name}/{VENDORS[name].default_model}"


def _menu(question: str, rows: list[str], values: list[str], default: str) -> str:
    """The value of the row whose number is typed, or else what is typed."""
    for number, row in enumerate(rows, 1):
        _say(f"{number:3}. {row}")
    by_number = {str(number): value for number, value in enumerate(values, 1)}
    while True:
        answer = str(click.prompt(question, inert(default), err=True)).strip()
        if answer in by_number or (answer and not answer.isdecimal()):
            return by_number.get(answer, answer)


def _one_line(pasted: str, what: str) -> str:
    text = pasted.strip().strip("\"'")
    if len(pasted) > _LONGEST_KEY or not (text.isascii() and text.isprintable()):
        raise HotbedError("bad_request", f"The {what} must be one line of printable ASCII, of up to 16 KiB.")
    return text


def _exported(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _warn_of_overrides(saved: Mapping[str, str]) -> None:
    for variable, value in saved.items():
        if _exported(variable) not in ("", value):
            _say(f"warning: This shell exports another {variable}, which wins here until you unset it.")


def _say(text: str) -> None:
    click.echo(inert(text), err=True)
