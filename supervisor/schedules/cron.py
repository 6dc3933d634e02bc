"""The times of a cron expression in a time zone. The libraries are imported once there is a schedule."""

import re
from collections.abc import Iterator
from datetime import datetime

from hotbed.errors import HotbedError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = "Give minute, hour, day of month, month and day of week, as in '30 9 * * mon-fri'."


class Cron:
    def __init__(self, expression: str, time_zone: str) -> None:
        """Raises HotbedError."""
        from zoneinfo import ZoneInfo

        from cronsim import CronSim, CronSimError

        try:
            self._zone = ZoneInfo(time_zone)
        except (KeyError, ValueError, OSError):
            problem = f"There is no time zone {time_zone!r}. Give one such as Europe/Berlin or UTC."
            raise HotbedError("bad_request", problem) from None
        fields = _ALIASES.get(expression.strip().lower(), expression).split()
        if len(fields) != 5:
            raise HotbedError("bad_request", f"{expression!r} is not a cron expression. {_FORM}")
        self._expression = " ".join(_by_local_time(*fields))
        try:
            CronSim(self._expression, datetime.now(self._zone))
        except (CronSimError, TypeError, AssertionError) as error:  # the others for a step after L or #
            reason = str(error).lower() if isinstance(error, CronSimError) else "bad step"
            raise HotbedError("bad_request", f"{expression!r} has a {reason}. {_FORM}") from None

    def times_after(self, start: float) -> Iterator[float]:
        from cronsim import CronSim

        for moment in CronSim(self._expression, datetime.fromtimestamp(start, self._zone)):
            # From within a repeated hour, the library also gives times in that hour's first pass.
            if moment.timestamp() > start:
                yield moment.timestamp()

    def local(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self._zone)


def _by_local_time(minute: str, hour: str, *days: str) -> tuple[str, ...]:
    """The library makes up for a skipped hour, and leaves out a repeated one, only if neither field starts with `*`.

    That is right for every expression that picks some hours of the day.
    """
    if hour in ("*", "*/1"):
        return minute, hour, *days
    return re.sub(r"^\*", "0-59", minute), re.sub(r"^\*", "0-23", hour), *days
