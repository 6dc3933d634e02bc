"""Gets an access token from a cloud's own credential library. It is a program, since those libraries are large,
block, and read the caller's variables from the process's environment.
"""

import datetime
import os
import time
from types import SimpleNamespace

from hotbed.processes.groups import LINEAGE
from hotbed.settings.clouds import AWS_REGION, VERTEX_PROJECT, first_set
from supervisor.model_servers.cloud_tokens import Token, TokenRequest
from supervisor.processes.question import answer_question

_LONGEST_S = 3600
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def fetch_token(request: TokenRequest) -> Token:
    lineage = os.environ[LINEAGE]
    os.environ.clear()
    os.environ.update({**dict(request.env), LINEAGE: lineage})
    try:
        return _from_aws() if request.cloud == "bedrock" else _from_google()
    except ImportError:
        extra = f"`pipx install --force '.[{request.cloud}]'` in Hotbed's clone"
        return Token(problem=f"Its credential library is not installed. Run {extra}, and `hotbed stop`.")
    except Exception as error:  # each source of credentials raises errors of its own
        return Token(problem=str(error) or type(error).__name__)


def _from_aws() -> Token:
    from aws_bedrock_token_generator import provide_token
    from botocore.credentials import RefreshableCredentials
    from botocore.session import Session

    session = Session()
    region = first_set(AWS_REGION, os.environ) or session.get_config_variable("region")
    if not region:
        return Token(problem=f"No region is set. Export {AWS_REGION[0]}, or give your AWS profile one.")
    if (credentials := session.get_credentials()) is None:
        return Token(problem="Run `aws sso login` or `aws configure`, or export AWS_BEARER_TOKEN_BEDROCK.")
    source = SimpleNamespace(load=credentials.get_frozen_credentials)
    token = provide_token(region, source, datetime.timedelta(seconds=_LONGEST_S))
    # A token ends with the credentials that signed it, which say only whether they outlast a given time.
    life_s = _LONGEST_S
    while isinstance(credentials, RefreshableCredentials) and life_s and credentials.refresh_needed(life_s):
        life_s -= 60
    return Token(token, time.time() + life_s, {AWS_REGION[0]: region})


def _from_google() -> Token:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, its_project = google.auth.default(scopes=[_GOOGLE_SCOPE])
    credentials.refresh(Request())  # type: ignore[no-untyped-call]
    expires_at = time.time() + _LONGEST_S
    if credentials.expiry:
        expires_at = min(expires_at, credentials.expiry.replace(tzinfo=datetime.UTC).timestamp())
    project = first_set(VERTEX_PROJECT, os.environ) or its_project or credentials.quota_project_id or ""
    return Token(credentials.token or "", expires_at, {VERTEX_PROJECT[0]: project})


if __name__ == "__main__":
    answer_question(TokenRequest, fetch_token)
