"""Whether requests are compressed. A server that refuses that costs no turn, and is remembered."""

import re

from harness_host.model.failures import without_model_name
from harness_host.model.http.framing import THRESHOLD_BYTES
from harness_host.model.refusals import ServerRefusals
from harness_host.model.response import Response

_FEATURE = "compression"
_UNREADABLE = r"(?i)encoding|gzip|zstd|(valid|pars|decod).{0,20}json|utf-?8|invalid character"


class RequestCompression:
    def __init__(self, wanted: str, refusals: ServerRefusals) -> None:
        self.encoding = wanted if wanted and _FEATURE not in refusals else ""
        self._refusals = refusals
        self._is_on_trial = False

    def stop_if_blamed(self, response: Response, size: int) -> bool:
        """True if that request is to be sent again without. A proxy that inspects requests may answer 403."""
        if self._is_on_trial and response.status == 200:
            self._refusals.add(_FEATURE)
        self._is_on_trial = False
        if self.encoding and size >= THRESHOLD_BYTES and (failure := response.failure):
            is_unreadable = response.status == 400 and re.search(_UNREADABLE, without_model_name(failure))
            if is_unreadable or response.status in (403, 415):
                self.encoding, self._is_on_trial = "", True
        return self._is_on_trial
