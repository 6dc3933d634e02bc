"""`hotbed models`, `hotbed login` and `hotbed logout`."""

import os

import click
import msgspec

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.errors import HotbedError
from hotbed.settings import models_dev
from hotbed.settings.keys import keys_file, read_keys
from hotbed.settings.logins import login_variables, read_user_config, replace_variables, save_model
from hotbed.settings.providers import BUILT_IN, NO_MODEL, key_variables
from hotbed.ui.login import log_in, provider_named, require_local
from hotbed.ui.models import table, usable_models
from hotbed.ui.terminal import counted, inert


@click.command()
@click.argument("words", nargs=-1)
@click.option("--provider", metavar="NAME", help="Only this provider's, even if it is not set up.")
@click.option("--update", is_flag=True, help="Fetch output limits and capabilities from models.dev instead.")
@click.option("--from", "source", metavar="URL|FILE", help="With --update: a copy of that database.")
@json_option
def models(
    words: tuple[str, ...], provider: str | None, update: bool, source: str | None, as_json: bool
) -> None:
    """List the models that you can use, with windows and prices. WORDS narrow the list."""
    if source and not update:
        raise click.UsageError("--from goes with --update.")
    if update and (words or provider or as_json):
        raise click.UsageError("--update lists nothing, so it takes only --from.")
    if update:
        _update(source or models_dev.ADDRESS)
        return
    client = Client()
    workspace = None if client.url else os.getcwd()
    usable = usable_models(client, os.environ, workspace=workspace, provider=provider)
    for status in usable.providers:
        if status.state not in ("ready", "unchecked") and (provider or status.state != "not_set_up"):
            click.echo(inert(f"warning: {status.name}: {status.detail}"), err=True)
    if not usable.models:
        raise HotbedError("no_model", f"{provider} has no model to list." if provider else NO_MODEL)
    found = [each for each in usable.models if all(word.lower() in each.model.lower() for word in words)]
    if not found:
        raise HotbedError("no_model", f"None of your {len(usable.models)} models has that in its name.")
    if as_json:
        for model in found:
            click.echo(msgspec.json.encode(model))
    else:
        click.echo("\n".join(table(found, usable.default)))
        click.echo("Prices are for a million tokens. * marks the default model.", err=True)


def _update(source: str) -> None:
    from hotbed.ui.models_update import fetch

    require_local(client := Client(autostart=False))
    count = models_dev.save(client.home, fetch(source))
    click.echo(f"Saved the limits and capabilities of {counted(count, 'model')}.")
    if client.is_up():
        client.call("POST", "/v1/reload")


@click.command()
@click.argument("provider", required=False)
@click.option("--key-stdin", is_flag=True, help="Read the key from standard input, and ask nothing.")
@click.option("--url", default="", metavar="ADDRESS", help="Of its server, if that is not the usual one.")
@click.option("--model", "-m", default="", metavar="NAME", help="Instead of its default model.")
@click.option("--no-check", is_flag=True, help="Save without asking its server.")
def login(provider: str | None, key_stdin: bool, url: str, model: str, no_check: bool) -> None:
    """Choose a provider or a local server, check its key, and save both."""
    log_in(Client(), provider, url=url, model=model, check=not no_check, key_on_stdin=key_stdin)


@click.command()
@click.argument("provider", required=False)
def logout(provider: str | None) -> None:
    """Remove what `hotbed login` saved for a provider."""
    require_local(client := Client(autostart=False))
    config, saved = read_user_config(client.home), read_keys(client.home)
    known = {**BUILT_IN, **config.providers}
    if provider is None:
        # OpenAI's two APIs share their variables.
        logins = {
            key_variables(each) or name: name
            for name, each in known.items()
            if login_variables(each) & saved.keys()
        }
        if len(logins) > 1:
            raise click.UsageError(f"Name one of: {', '.join(logins.values())}.")
        provider = next(iter(logins.values()), None)
    variables = login_variables(provider_named(provider, config.providers)) if provider else set()
    if removed := sorted(variables & saved.keys()):
        replace_variables(client.home, variables, {})
        click.echo(f"Removed {', '.join(removed)} from {inert(keys_file(client.home))}.")
    model = str(config.values.get("model", ""))
    chosen = known.get(model.partition("/")[0])
    if provider and chosen and (chosen == known[provider] or login_variables(chosen) & set(removed)):
        save_model(client.home, None)
        click.echo(inert(f"{model} is no longer the model for new sessions."))
    elif not removed:
        click.echo("Nothing is saved for that.")
    for name in key_variables(known[provider]) if provider else ():
        if os.environ.get(name, "").strip():
            click.echo(f"warning: This shell still exports {name}.", err=True)
    if client.is_up():
        client.call("POST", "/v1/reload")
