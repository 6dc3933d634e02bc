"""Which thinking levels a model has, and what to ask of it for the level that the user chose."""

import re
from functools import cached_property

from hotbed.settings.declared import ThinkingLevel
from hotbed.settings.profile import Endpoint

_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

# The first match wins. A family's last row has the levels that all its models share, for the newer ones.
_LEVELS = (
    (r"gpt-[34]|gpt-.*-chat|o1-(mini|preview)", ""),
    (r"gpt-oss|(^|/)o[134]\b|gpt-5(\.1)?-codex(?!-max)", "low medium high"),
    (r"gpt-5-pro", "high"),
    (r"gpt-5\.\d+-pro", "medium high xhigh"),
    (r"gpt-5($|-)", "minimal low medium high"),
    (r"gpt-5\.[12]-codex", "low medium high xhigh"),
    (r"gpt-5\.1\b", "none low medium high"),
    (r"gpt-5\.[2-5]\b", "none low medium high xhigh"),
    (r"gpt-(5\.6(?!-cyber)|6-sol|6-luna|6\.1-terra)", "none low medium high xhigh max"),
    (r"gpt-[5-9]", "low medium high xhigh max"),
    (r"claude-[a-z]+-4[-.]6", "none low medium high max"),
    (r"claude-(fable|mythos|opus-5[-.]5|[a-z]+-(5[-.][6-9]|[6-9]\b))", "low medium high xhigh max"),
    (r"claude-[a-z]+-(4[-.][7-9]|5)", "none low medium high xhigh max"),
    (r"gemini-2\.5-flash", "none low medium high"),
    (r"gemini-3(\.[1-6])?-flash", "minimal low medium high"),
    (r"gemini", "low medium high"),
    (r"grok-4\.[5-9]", "low medium high xhigh"),
    (r"^(mistral-(small|medium)|magistral)", "none high"),
    (r"deepseek-flash", "none low high max"),
    (r"deepseek-v4", "none high max"),
)
_THINKS_UNSEEN = r"gpt-[5-9](?!.*-chat)|(^|/)o[34]\b|claude-([a-z]+-[5-9]\b|mythos)"

_REFUSED_SUMMARIES = r"(?i)reasoning[. _]summar|thinking\S*\.display"
_REFUSED_LEVEL = r"(?i)effort|thinking\.type|thinking.level|support (thinking|reasoning)|think value"


def _levels_of(endpoint: Endpoint) -> list[str]:
    model, api = endpoint.model.lower(), endpoint.api
    if not endpoint.can_think:
        return []
    if api != "anthropic" and re.search(r"claude-sonnet-5[-.]5", model):
        return list(_ORDER[2:])  # only Anthropic's own API has a word for its lowest setting
    for pattern, levels in _LEVELS:
        if re.search(pattern, model):
            return levels.split()
    # Anthropic's API gives other models a budget of tokens, and there is one for every level.
    return [level for level in _ORDER if level != "minimal" or api == "anthropic"]


class ThinkingRequest:
    def __init__(self, endpoint: Endpoint, level: ThinkingLevel) -> None:
        self._endpoint = endpoint
        self._wanted = "none" if level == "off" else level
        if level == "minimal" and endpoint.is_ollama:
            self._wanted = "none"  # it refuses any other level for a model that cannot think
        self._summaries_refused = False

    @cached_property
    def _levels(self) -> list[str]:
        """Those that the server has not refused."""
        return _levels_of(self._endpoint)

    @property
    def can_reason(self) -> bool:
        return bool(_levels_of(self._endpoint))

    @property
    def effort(self) -> str:
        """The model's nearest level: the next one up, or else its highest. Empty means that none is sent."""
        if self._wanted == "default" or not self._levels:
            return ""
        at_least = _ORDER[_ORDER.index(self._wanted) :]
        if self._wanted == "xhigh" and "xhigh" not in self._levels and "high" in self._levels:
            return "high"  # `max` has no bound on its cost
        return next((level for level in self._levels if level in at_least), self._levels[-1])

    @property
    def summaries(self) -> bool:
        """Without them a model that thinks for long is silent for as long."""
        if self._summaries_refused:
            return False
        if self.effort:
            return self.effort != "none"
        return re.search(_THINKS_UNSEEN, self._endpoint.model.lower()) is not None

    def adapt_to(self, refusal: str) -> bool:
        """No table knows every model. True if the server refused a choice that has now been changed."""
        if self.summaries and re.search(_REFUSED_SUMMARIES, refusal):
            self._summaries_refused = True
            return True
        refused, quoted = self.effort, re.findall(r"""['"`](\w+)['"`]""", refusal)
        if not refused or not (refused in quoted or re.search(_REFUSED_LEVEL, refusal)):
            return False
        words = re.findall(r"\w+", refusal)
        self._levels = [level for level in self._levels if level != refused and level in words]
        return True
