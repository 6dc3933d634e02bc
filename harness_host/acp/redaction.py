"""An agent holds provider keys, so anything that it says may hold one."""

from typing import Any

from hotbed.settings.profile import Profile


def redacted(value: Any, profile: Profile) -> Any:
    """For a JSON value."""
    if isinstance(value, str):
        return profile.redact(value)
    if isinstance(value, dict):
        return {profile.redact(key): redacted(item, profile) for key, item in value.items()}
    return [redacted(item, profile) for item in value] if isinstance(value, list) else value


class DeltaRedactor:
    """Holds back what may be the start of a key, until the next delta shows whether it is."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._held = ""

    def feed(self, delta: str) -> str:
        text = self._profile.redact(self._held + delta)
        cut = min((_start_of_partial(secret, text) for secret in self._profile.secrets), default=len(text))
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _start_of_partial(secret: str, text: str) -> int:
    starts = range(max(len(text) - len(secret) + 1, 0), len(text))
    return next((at for at in starts if secret.startswith(text[at:])), len(text))
