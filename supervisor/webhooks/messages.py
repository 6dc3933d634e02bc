"""What a webhook is told of a turn. It has no answer, no arguments of a call and no diff, so it stays small."""

import hashlib

import msgspec

from hotbed.protocol.events import PermissionRequested, Question, RunCompleted, RunFailed, decode_payload
from hotbed.protocol.records import StoredEvent
from hotbed.protocol.replies import ErrorDetail
from hotbed.protocol.webhooks import Message, MessageType, RequestSummary, TurnReport
from supervisor.store.webhook_tables import WebhookNotice

_LONGEST_TEXT, _LONGEST_CHOICE, _MOST_CHOICES = 2000, 200, 20
_BY_STATUS: dict[str, MessageType] = {
    "success": "turn.succeeded",
    "limit": "turn.limited",
    "cancelled": "turn.cancelled",
}


def message_of(notice: WebhookNotice) -> tuple[str, Message] | None:
    """With its id, which is the same whenever it is made. None for a steer that another turn took in."""
    event = msgspec.json.decode(notice.event, type=StoredEvent)
    payload, metadata = decode_payload(event.event_type, event.payload), notice.metadata_json or "{}"
    report = TurnReport(
        notice.session_id,
        notice.input_id,
        notice.workspace,
        notice.title,
        msgspec.json.decode(metadata),
        bool(notice.aside),
    )
    subject = "end"
    kind: MessageType
    if isinstance(payload, PermissionRequested):
        kind, subject, report.request = "turn.waiting", payload.request_id, _summary_of(payload)
    elif isinstance(payload, RunFailed):
        kind, report.usage = "turn.failed", dict(payload.usage or {})
        report.error = ErrorDetail(payload.type, payload.message[:_LONGEST_TEXT])
    elif isinstance(payload, RunCompleted) and not payload.steered_into:
        kind, report.usage = _BY_STATUS[payload.status], dict(payload.usage)
        report.limit = payload.reason if payload.status == "limit" else None
    else:
        return None
    digest = hashlib.sha256(f"{notice.session_id}/{notice.input_id}/{subject}".encode()).hexdigest()
    return f"msg_{digest[:32]}", Message(kind, event.timestamp, report)


def _summary_of(request: PermissionRequested) -> RequestSummary:
    summary = RequestSummary(
        request.request_id, request.tool_name[:_LONGEST_CHOICE], request.reason[:_LONGEST_TEXT]
    )
    if question := request.question:
        choices = [choice[:_LONGEST_CHOICE] for choice in question.choices[:_MOST_CHOICES]]
        summary.question = Question(question.text[:_LONGEST_TEXT], choices, question.server)
    return summary
