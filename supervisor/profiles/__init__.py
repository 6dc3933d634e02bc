"""Works out a turn's profile. Start reading at `resolver`, which calls on the other modules in order."""

from supervisor.profiles.files import read_config, startup_settings
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.resolver import Profiles

__all__ = ["Profiles", "Resolved", "read_config", "startup_settings"]
