"""Which files the daemon may change on a token's behalf: those that its turns could."""

import os
from collections.abc import Callable

from hotbed.policy.effects import WriteFile
from hotbed.policy.policy import Deny, Policy
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home


def writable_under(ceiling: Ceiling, workspace: str, home: Home) -> Callable[[bytes], bool]:
    """For paths that are relative to the workspace. Blocking."""
    settings = TurnSettings(permission_mode=ceiling.mode)
    policy = Policy(settings, workspace, home, spill=home.spill, env=os.environ.copy, ceiling=ceiling)

    def may_write(path: bytes) -> bool:
        return not isinstance(policy.decide(WriteFile(os.path.join(workspace, os.fsdecode(path)))), Deny)

    return may_write
