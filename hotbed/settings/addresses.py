"""From a server's address as someone pasted it to the base URL of its API."""

import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

OLLAMA_PORT = 11434

_WRAPPING = " \t\r\n\ufeff\u200b\u00a0\"'`<>\u2018\u2019\u201c\u201d"
_ROUTE = r"/(chat/completions|completions|responses|messages)$|(?<=/v1)/models$"
_OLLAMA_ROUTE = r"/api/(chat|generate|tags)$"
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
_PRIVATE_DOMAINS = (".local", ".lan", ".internal", ".home.arpa")


def openai_base(pasted: str) -> str:
    """A missing /v1 stays missing, since some servers have none. See `with_version`."""
    url = _split(_with_scheme(pasted.strip(_WRAPPING)))
    return url._replace(path=re.sub(_OLLAMA_ROUTE, "/v1", url.path)).geturl()


def anthropic_base(pasted: str) -> str:
    return without_version(openai_base(pasted))


def ollama_base(pasted: str) -> str:
    """OLLAMA_HOST is also a bind address, so its scheme, host and port are all optional."""
    text = pasted.strip(_WRAPPING)
    if "://" not in text:
        host, slash, path = text.partition("/")
        if host.count(":") > 1 and "[" not in host and "@" not in host:
            host = f"[{host}]"
        port = "" if re.search(r":\d+$", host) else f":{OLLAMA_PORT}"
        text = f"http://{host}{port}{slash}{path}"
    url = _split(text)
    host = re.sub(r":\d+$", "", url.netloc)
    netloc = _LOOPBACK_FOR.get(host, host) + url.netloc.removeprefix(host)
    root = re.sub(rf"{_OLLAMA_ROUTE}|/api$|/v1$", "", url.path)
    return url._replace(netloc=netloc, path=f"{root}/v1").geturl()


def with_default_path(pasted: str, path: str = "/v1") -> str:
    """`path` is where the API is if the address names a server alone."""
    url = urlsplit(openai_base(pasted))
    return url._replace(path=url.path or path).geturl()


def gemini_base(pasted: str) -> str:
    return re.sub(r"/v1beta$", "/v1beta/openai", with_default_path(pasted, "/v1beta"))


def azure_base(pasted: str) -> str:
    """Azure's portal also shows the addresses of a project, and of a deployment in the older, dated API."""
    url = urlsplit(openai_base(pasted))
    root = re.sub(r"/(openai|api/projects)(/.*)?$|/v1$", "", url.path)
    query = "&".join(part for part in url.query.split("&") if not part.startswith("api-version="))
    return url._replace(path=f"{root}/openai/v1", query=query).geturl()


def with_version(base_url: str) -> str:
    """Where to try next if an OpenAI API is not at `base_url`. The same if that names a version."""
    url = urlsplit(base_url)
    return base_url if re.search(r"/v\d", url.path) else url._replace(path=f"{url.path}/v1").geturl()


def without_version(base_url: str) -> str:
    url = urlsplit(base_url)
    return url._replace(path=url.path.removesuffix("/v1")).geturl()


def server_of(base_url: str) -> str:
    """The same for each API of one server."""
    return without_version(base_url).replace("//localhost", "//127.0.0.1")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def is_private(host: str) -> bool:
    """Whether `host` is this machine or one on its network, as far as the name tells."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return is_loopback(host) or "." not in host or host.endswith(_PRIVATE_DOMAINS)


def _with_scheme(text: str) -> str:
    if "://" in text or not re.match(r"localhost(/|$)|[^/\s]+[.:][^/\s]+(/|$)", text):
        return text
    # A key must not cross the internet in the clear on a guess.
    return f"http://{text}" if is_private(urlsplit(f"//{text}").hostname or "") else f"https://{text}"


def _split(text: str) -> SplitResult:
    """Without a fragment, spare slashes, or the route of a single request."""
    url = urlsplit(text)
    path = re.sub(_ROUTE, "", re.sub("//+", "/", url.path).rstrip("/"))
    return url._replace(path=path.removesuffix("/v1") if path.endswith("/v1/v1") else path, fragment="")
