"""Which hosts and addresses may be reached without asking."""

import ipaddress
import itertools
from collections.abc import Iterable
from fnmatch import fnmatchcase

from hotbed.settings.host_patterns import LOCALHOST, authority, normal_host, parse_pattern

# Each serves only its owner's documentation, so nobody else can read what is requested from it.
DOCUMENTATION_HOSTS = (
    "developer.mozilla.org",
    "doc.rust-lang.org",
    "docs.astral.sh",
    "docs.docker.com",
    "docs.github.com",
    "docs.python.org",
    "git-scm.com",
    "go.dev",
    "kubernetes.io",
    "learn.microsoft.com",
    "modelcontextprotocol.io",
    "nodejs.org",
    "react.dev",
    "www.typescriptlang.org",
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def is_pre_approved(host: str, further: Iterable[str]) -> bool:
    return any(fnmatchcase(host.lower(), entry.lower()) for entry in (*DOCUMENTATION_HOSTS, *further))


def is_listed(host: str, port: int, entries: Iterable[str]) -> bool:
    """`entries` are those of HB_NETWORK_ALLOW. No wildcard covers a private address."""
    try:
        host = normal_host(host)
    except ValueError:
        return False
    return any(
        _covers(pattern.host, host) and pattern.port in (None, port)
        for pattern in map(parse_pattern, entries)
    )


def listed_in_both(entries: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    """Entries for exactly the hosts and ports that both lists cover."""
    shared = []
    for one, other in itertools.product(map(parse_pattern, entries), map(parse_pattern, others)):
        wider, narrower = (one, other) if _covers(one.host, other.host) else (other, one)
        port = one.port or other.port
        if _covers(wider.host, narrower.host) and other.port in (None, port):
            shared.append(authority(narrower.host, port) if port else narrower.host)
    return tuple(dict.fromkeys(shared))


def _covers(pattern: str, host: str) -> bool:
    """`host` may have a wildcard of its own."""
    return host == pattern if is_private_literal(host) else fnmatchcase(host, pattern)


def entry_for(host: str, port: int) -> str:
    """What one approval covers, as an entry of HB_NETWORK_ALLOW: a host, or one port of a private one."""
    return authority(normal_host(host), port) if is_private_literal(host) else host


def is_private_literal(host: str) -> bool:
    """Whether the host is known to be private without looking it up."""
    try:
        return host == LOCALHOST or not is_public(host)
    except ValueError:
        return False


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)
