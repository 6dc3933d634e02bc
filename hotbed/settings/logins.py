"""What `hotbed login` saves: a provider's variables in the keys file, and the model in `config.toml`."""

from collections.abc import Collection, Mapping

import tomlkit

from hotbed.settings.clouds import AWS_REGION, VERTEX_PROJECT, VERTEX_REGION
from hotbed.settings.config import CONFIG_LIMIT, Config, parse_config
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.keys import read_keys, save_keys
from hotbed.settings.providers import key_variables, vendor_of
from hotbed.settings.user_files import write_edited
from hotbed.settings.vendors import Provider

_CLOUD_VARIABLES = {
    None: (),
    "bedrock": (*AWS_REGION, "AWS_PROFILE"),
    "vertex": (*VERTEX_PROJECT, *VERTEX_REGION, "GOOGLE_APPLICATION_CREDENTIALS"),
}


def account_variables(provider: Provider) -> tuple[str, ...]:
    """Those that go with its key: its address, and what says whose account or which region is meant."""
    vendor = vendor_of(provider)
    names = (provider.base_url_env, *vendor.header_env, *_CLOUD_VARIABLES[vendor.cloud])
    return tuple(filter(None, names))


def login_variables(provider: Provider) -> set[str]:
    return {*key_variables(provider), *account_variables(provider)}


def read_user_config(home: Home) -> Config:
    return parse_config(_config_content(home), home.config_file)


def replace_variables(home: Home, old: Collection[str], new: Mapping[str, str]) -> None:
    save_keys(home, {name: value for name, value in read_keys(home).items() if name not in old} | dict(new))


def save_model(home: Home, model: str | None) -> None:
    """None takes the setting out. The rest of the file stays as it was typed, and a link stays a link."""
    parse_config(content := _config_content(home), home.config_file)
    document = tomlkit.parse((content or b"").decode("utf-8-sig"))
    if model is None:
        document.pop("model", None)
    else:
        document["model"] = model
    write_edited(home.config_file, document.as_string())


def _config_content(home: Home) -> bytes | None:
    return FileFingerprints().read(home.config_file, CONFIG_LIMIT + 1)
