"""Sizing steps, and cutting the bulk out of old ones."""

from msgspec.structs import replace

from hotbed.protocol.records import Call, Content, Image, ReplyContent, Step, Text, UserMessage

PRUNE_OVER = 2000  # characters of one tool result
_KEPT_ENDS = 250
_IMAGE_SIZE = 6000  # an image costs about as many tokens as this many characters
_FRAMING = 60


def _size(content: Content | ReplyContent) -> int:
    return _FRAMING + sum(
        _IMAGE_SIZE
        if isinstance(block, Image)
        else len(block.arguments if isinstance(block, Call) else block.text)
        for block in content
    )


def size_of(step: Step) -> int:
    """Roughly, in characters."""
    if isinstance(step, UserMessage):
        return _size(step.content)
    return _size(step.reply.content) + sum(_size(result.content) for result in step.results)


def has_long_results(step: Step) -> bool:
    return not isinstance(step, UserMessage) and any(_size(r.content) > PRUNE_OVER for r in step.results)


def _shortened(content: Content, over: int, ends: int) -> Content:
    def shorten(block: Text | Image) -> Text:
        if isinstance(block, Image):
            return Text("[An image was pruned here.]")
        if len(block.text) <= over:
            return block
        gap = f"\n[{len(block.text) - 2 * ends} characters were pruned here to save room.]\n"
        return Text(block.text[:ends] + gap + block.text[-ends:])

    return content if _size(content) <= over else tuple(map(shorten, content))


def pruned(step: Step, prompt_limit: int) -> Step:
    """The user's own words are cut only past `prompt_limit`, where they would leave no room for a summary."""
    if isinstance(step, UserMessage):
        return replace(step, content=_shortened(step.content, prompt_limit, prompt_limit // 8))
    results = (
        replace(result, content=_shortened(result.content, PRUNE_OVER, _KEPT_ENDS), diff=None)
        for result in step.results
    )
    return replace(step, results=tuple(results))
