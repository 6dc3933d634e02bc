"""The API's requests and replies about webhooks, and the messages that a webhook gets."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from hotbed.protocol.api import Body
from hotbed.protocol.events import Question
from hotbed.protocol.replies import ErrorDetail
from hotbed.protocol.schedules import Name

MessageType = Literal["turn.succeeded", "turn.limited", "turn.cancelled", "turn.failed", "turn.waiting"]
MESSAGE_TYPES: tuple[MessageType, ...] = get_args(MessageType)


class NewWebhook(Body):
    name: Name
    url: Annotated[str, Meta(max_length=2000)]
    types: Annotated[tuple[MessageType, ...], Meta(min_length=1, max_length=20)] = MESSAGE_TYPES
    secret: Annotated[str, Meta(max_length=200)] | None = None  # `whsec_` and base64; by default a new one


class DeliveryFailure(Struct):
    """The latest attempt at a message that has not arrived. With no `retry_at`, it was given up."""

    message_id: str
    type: str
    attempts: int
    error: str
    retry_at: str | None


class WebhookInfo(Struct):
    """Only its URL's `origin` is shown, since the rest may be a secret.

    `delivered` and `failed` count among the latest 1,000 messages that no longer wait.
    """

    name: str
    origin: str
    types: tuple[MessageType, ...]
    created_at: str
    pending: int
    delivered: int
    failed: int
    failures: list[DeliveryFailure]  # the latest ten


class AddedWebhook(WebhookInfo):
    """`secret` is not shown again."""

    secret: str


class WebhookList(Struct):
    webhooks: list[WebhookInfo]


class TestDelivery(Struct):
    delivered: bool
    error: str | None


class RequestSummary(Struct, omit_defaults=True):
    request_id: str
    tool_name: str
    reason: str
    question: Question | None = None


class TurnReport(Struct, omit_defaults=True):
    session_id: str
    input_id: str
    workspace: str
    title: str
    metadata: dict[str, Any]
    aside: bool
    usage: dict[str, Any] | None = None
    limit: str | None = None
    error: ErrorDetail | None = None
    request: RequestSummary | None = None


class Message(Struct):
    type: MessageType | Literal["webhook.test"]
    timestamp: str
    data: TurnReport | dict[str, str]
