"""The options that `run`, `chat` and `acp` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from hotbed.client.session import StoredOptions

Command = TypeVar("Command", bound=Callable[..., None])


def _complete_session(_: click.Context, __: click.Parameter, start: str) -> list["CompletionItem"]:
    from hotbed.cli.completion import sessions_starting_with

    return sessions_starting_with(start)


def session_options(command: Command) -> Command:
    click.option("--continue", "-c", "latest", is_flag=True, help="Go on with this folder's latest session.")(
        command
    )
    click.option("--name", metavar="ID", help="Start a session under this id, or go on with it.")(command)
    return click.option(
        "--session",
        "session_id",
        metavar="ID",
        shell_complete=_complete_session,
        help="Go on with this session.",
    )(command)


session_argument = click.option(
    "--session",
    "session_id",
    metavar="ID",
    shell_complete=_complete_session,
    help="Instead of this folder's latest session.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object to a line.")


def require_one_session(session_id: str | None, name: str | None, latest: bool) -> None:
    if (session_id is not None) + (name is not None) + latest > 1:
        raise click.UsageError("Give only one of --session, --name and --continue.")


def _as_metadata(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair[1:]]:
        raise click.BadParameter(f"{bad[0]!r} is not KEY=VALUE.")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)}


def metadata_option(about: str) -> Callable[[Command], Command]:
    return click.option("--metadata", metavar="KEY=VALUE", multiple=True, callback=_as_metadata, help=about)


def configuration_options(command: Command) -> Command:
    metadata_option("Store this with the session, in place of any that it has.")(command)
    about = "Have the session use this agent from now on. See `hotbed agents`."
    return click.option("--agent", metavar="NAME", help=about)(command)


def configuration_of(agent: str | None, metadata: dict[str, str]) -> "StoredOptions":
    """Without what was not given, which a session then keeps."""
    configuration: StoredOptions = {"metadata": metadata} if metadata else {}
    if agent is not None:
        configuration["agent"] = agent
    return configuration


def turn_options(command: Command) -> Command:
    modes = click.Choice(["read-only", "ask", "workspace", "full"])
    click.option("--permission-mode", type=modes, help="What tools may do without asking.")(command)
    return click.option(
        "--model", "-m", metavar="NAME", help="PROVIDER/NAME or a short name, instead of HB_MODEL."
    )(command)
