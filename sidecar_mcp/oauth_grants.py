"""Ways to get a token with no browser: a client's own credentials, or a company's identity provider."""

from collections.abc import Callable

import httpx2
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters
from mcp.client.oauth import (
    AssertionProvider,
    Grant,
    GrantContext,
    OAuthError,
    client_credentials,
    jwt_bearer,
)

from hotbed.settings.sources import IdentityProvider, OAuthSettings

HttpClient = Callable[[], httpx2.AsyncClient]


def signer_for(wanted: OAuthSettings) -> AssertionProvider | None:
    if not wanted.private_key:
        return None
    return SignedJWTParameters(
        issuer=wanted.client_id,
        subject=wanted.client_id,
        signing_key=wanted.private_key,
        signing_algorithm=wanted.signing_algorithm,
    ).create_assertion_provider()


def grant_for(wanted: OAuthSettings, http_client: HttpClient) -> Grant | None:
    """None if a person has to log in."""
    if provider := wanted.identity_provider:
        return jwt_bearer(lambda context: _exchange_id_token(provider, context, http_client))
    return client_credentials if wanted.grant == "client_credentials" else None


async def _exchange_id_token(
    provider: IdentityProvider, context: GrantContext, http_client: HttpClient
) -> str:
    """For an assertion that the server's issuer accepts (RFC 8693). The SDK leaves this step to its caller."""
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": provider.id_token,
        "audience": context.issuer,
        "resource": context.resource,
        "scope": " ".join(context.scopes),
        "client_id": provider.client_id,
        "client_secret": provider.client_secret,
    }
    async with http_client() as http:
        response = await http.post(
            provider.token_url, data={name: value for name, value in form.items() if value}
        )
    if not response.is_success:
        raise OAuthError(
            f"The identity provider refused (HTTP {response.status_code}): {response.text[:300]}"
        )
    return str(response.json()["access_token"])
