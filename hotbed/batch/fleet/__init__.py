"""Spreads a batch's tasks over workers with Temporal. Only this package imports its SDK, which is an extra."""

import importlib.util

from hotbed.errors import HotbedError

if importlib.util.find_spec("temporalio") is None:
    raise HotbedError(
        "bad_setting", "A fleet needs Temporal's SDK. Install Hotbed with the extra `temporal`."
    )
