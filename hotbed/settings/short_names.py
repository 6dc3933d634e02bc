"""Which of a provider's models a short name such as `sonnet` means."""

import re
from collections.abc import Collection

_NO_MEANING = {"latest", "preview"}
_SEPARATORS = r"[-_./:@\s]+"


def matching(short: str, names: Collection[str], default: str = "") -> list[str]:
    """One name if it is clear which is meant, and otherwise every candidate, newest first."""
    wanted = _words(short)
    if same := [name for name in names if _words(name) in (wanted, [*wanted, "latest"])]:
        return [min(same, key=len)]
    found = sorted((name for name in names if _holds(_words(name), wanted)), key=_recency, reverse=True)
    families = {_family(name) for name in found}
    if len(families) > 1 and default in found:
        return [default]
    # `flash` is gemini-flash and not gemini-flash-lite.
    plainest = [name for name in found if all(_family(name) <= family for family in families)]
    return plainest[:1] or found


def _words(name: str) -> list[str]:
    return [word for word in re.split(_SEPARATORS, name.lower()) if word]


def _holds(words: list[str], wanted: list[str]) -> bool:
    return bool(wanted) and any(words[at : at + len(wanted)] == wanted for at in range(len(words)))


def _family(name: str) -> frozenset[str]:
    """What the versions of one model have in common."""
    return frozenset(word for word in _words(name) if not re.fullmatch(r"v?[0-9]+", word)) - _NO_MEANING


def _recency(name: str) -> tuple[list[int], bool, list[int], int]:
    """By version, and then an alias before the dated models that it stands for."""
    dated = re.search(r"(?<![0-9])[0-9]{4}", name)
    version, date = (name[: dated.start()], name[dated.start() :]) if dated else (name, "")
    return _numbers(version), not date, _numbers(date), -len(name)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", text)]
