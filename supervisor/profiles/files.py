"""The config files that apply in a workspace: the user's, and its own while it is trusted."""

import os

from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.settings import parsing, providers
from hotbed.settings.config import CONFIG_LIMIT, Config, config_digest, parse_config, workspace_config_file
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.mcp_file import workspace_mcp_file


class Files(Struct):
    config: Config
    mcp: dict[str, bytes | None]  # by path, the later winning
    trusted: bool
    warnings: list[str]
    inputs: FileFingerprints
    trusted_agents: frozenset[str] = frozenset()  # the digests of their files


def read_files(home: Home, workspace: str, trusted_digests: set[str]) -> Files:
    inputs = FileFingerprints()
    config = user_config(home, inputs)
    path, servers_path = workspace_config_file(workspace), workspace_mcp_file(workspace)
    content = None if path == home.config_file else read_config(inputs, path)
    servers = read_config(inputs, servers_path)
    mcp = {home.mcp_file: read_config(inputs, home.mcp_file)}
    digest = config_digest(content, servers)
    accepted = [parts for parts in map(str.split, trusted_digests) if parts[:1] == [digest]]
    if not accepted:
        warnings = [
            f"{name} is new or has changed, and is ignored until you run `hotbed trust` there."
            for name, found in ((path, content), (servers_path, servers))
            if found is not None
        ]
        return Files(config, mcp, False, warnings, inputs)
    own, warnings = parse_config(content, path), []
    for name in parsing.only(parsing.DAEMON, own.values):
        warnings.append(f"{name} in {path} is ignored: set it in {home.config_file}.")
        del own.values[name]
    agents = frozenset(agent for parts in accepted for agent in parts[1:])
    return Files(config.under(own), mcp | {servers_path: servers}, True, warnings, inputs, agents)


def user_config(home: Home, inputs: FileFingerprints) -> Config:
    return parse_config(read_config(inputs, home.config_file), home.config_file)


def read_config(inputs: FileFingerprints, path: str) -> bytes | None:
    try:
        return inputs.read(path, CONFIG_LIMIT + 1)
    except OSError as error:
        raise HotbedError("bad_setting", f"Cannot read {path}: {error.strerror}.") from None


def startup_settings(home: Home, *, auto_started: bool = False) -> tuple[DaemonSettings, TurnSettings]:
    """The daemon's settings, and those of a turn whose caller brings none."""
    config = user_config(home, FileFingerprints())
    exported = parsing.from_environment(os.environ)
    values = config.values | exported
    usual = TurnSettings(**parsing.only(parsing.TURN, values))
    providers.check_models(usual, config.providers)
    settings = DaemonSettings(**parsing.only(parsing.DAEMON, values))
    experiment = Experiment(settings)
    experiment.require_fair(usual)
    if auto_started and "ab" in exported:
        experiment.require_no_permissions()
    for variant in experiment.variants(usual):
        providers.check_models(variant, config.providers, "HB_AB")
    return settings, usual
