"""Sums of tokens and dollars, and the usage report's types."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotbed.protocol.events import ModelCounts, TokenCounts
from hotbed.protocol.records import Charge

Grouping = Literal["day", "model", "session", "folder", "agent"]
_DIGITS = 11  # significant ones, which stop short of the noise in a long sum of floats


class Tally(Struct, gc=False):
    """A sum of charges. `unknown` counts the requests whose cost `known_cost_usd` lacks, wholly or in part."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    known_cost_usd: float = 0.0
    unknown: int = 0

    @classmethod
    def of(cls, charge: Charge) -> "Tally":
        used, is_unknown = charge.usage, charge.cost_usd is None or charge.partial
        tokens = used.input_tokens, used.output_tokens, used.cache_read, used.cache_write
        return cls(1, *tokens, charge.cost_usd or 0.0, int(is_unknown))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    def counts(self) -> ModelCounts:
        known = float(f"{self.known_cost_usd:.{_DIGITS}g}")
        return ModelCounts(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read=self.cache_read,
            cache_write=self.cache_write,
            cost_usd=None if self.unknown else known,
            known_cost_usd=known,
            requests=self.requests,
        )


def summed(by_model: Mapping[str, Tally]) -> TokenCounts:
    total = sum(by_model.values(), Tally())
    return {**total.counts(), "by_model": {model: tally.counts() for model, tally in by_model.items()}}


class UsageQuery(Struct, forbid_unknown_fields=True):
    """`since` and `until` are days in UTC, and both count. `workspace` takes in the folders below it."""

    by: Grouping = "day"
    since: date | None = None
    until: date | None = None
    workspace: str | None = None
    session_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 1000


class UsageGroup(Struct, omit_defaults=True):
    """`key` is the day, model, session id, folder or agent. A session also has its `title`."""

    key: str
    usage: ModelCounts
    title: str | None = None


class UsageReport(Struct):
    """The latest days first, or else the dearest groups. `total` also covers the `omitted` groups."""

    by: Grouping
    groups: list[UsageGroup]
    omitted: int
    total: ModelCounts
