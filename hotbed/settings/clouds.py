"""Where Amazon Bedrock and Google's Vertex AI serve Claude, from the variables that their own tools read."""

import re
from collections.abc import Mapping
from typing import Literal

from hotbed.errors import HotbedError

Cloud = Literal["bedrock", "vertex"]

# For each part of an address, the variables that name it. The first is the one to recommend.
AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
VERTEX_REGION = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
VERTEX_PROJECT = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
ADDRESS_PARTS: dict[Cloud, tuple[str, ...]] = {
    "bedrock": AWS_REGION,
    "vertex": (*VERTEX_REGION, *VERTEX_PROJECT),
}
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


def first_set(names: tuple[str, ...], env: Mapping[str, str]) -> str:
    return next((value for name in names if (value := env.get(name, "").strip())), "")


def cloud_base_url(cloud: Cloud, given: str, env: Mapping[str, str]) -> str:
    """`given` is the address that the user has set, if any."""
    if cloud == "bedrock":
        root = given or f"https://bedrock-runtime.{_name(AWS_REGION, env)}.amazonaws.com"
        return f"{root.removesuffix('/anthropic')}/anthropic"
    region, project = _name(VERTEX_REGION, env, "global"), _name(VERTEX_PROJECT, env)
    root = given or f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform.googleapis.com')}"
    return f"{root}/v1/projects/{project}/locations/{region}/publishers/anthropic"


def _name(variables: tuple[str, ...], env: Mapping[str, str], default: str = "") -> str:
    """It becomes part of a URL that a credential is sent to."""
    value = first_set(variables, env) or default
    if not value:
        raise HotbedError("no_key", f"This provider needs {variables[0]}. Export it, or run `hotbed login`.")
    with_domain = r"([a-z0-9.-]+:)?" if variables == VERTEX_PROJECT else ""
    if not re.fullmatch(rf"{with_domain}[a-z0-9-]+", value):
        raise HotbedError("bad_setting", f"{variables[0]} must be lower-case letters, digits and hyphens.")
    return value
