"""Keeps a conversation's images within a provider's limits, each alone and all together.

The outcome depends on the steps alone, so every process sends the same bytes.
"""

import base64
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from harness_host.model.portable import portable_content
from hotbed.content.images import UnusableImage, fit_image, image_type
from hotbed.protocol.records import Content, Image, Step, Text, UserMessage
from hotbed.settings.profile import Endpoint

MAX_IMAGES = 100
# As base64. Beside them a request needs room for text: Anthropic takes 32 MB in all, and Gemini 20 MB.
_MAX_BYTES, _MAX_BYTES_GEMINI = 26_000_000, 15_000_000
_LEFT_AFTER_DROPPING = 0.75  # dropping loses the prompt cache, so it makes room for several more
_DROPPED = Text("(An image is left out here to make room for newer ones. Open it again if you need it.)")


def fitted_content(content: Content, warn: Callable[[str], None]) -> Content:
    """A note to the model stands beside each image that was changed, or in place of an unusable one."""
    blocks: list[Text | Image] = []
    for block in content:
        blocks += _fitted(block, warn) if isinstance(block, Image) else [block]
    return tuple(blocks)


def _fitted(image: Image, warn: Callable[[str], None]) -> Iterator[Text | Image]:
    try:
        original = base64.b64decode(image.data)
    except ValueError:
        original = b""
    try:
        data, change = fit_image(original)
    except UnusableImage as reason:
        warn(f"An image was left out, because {reason}.")
        yield Text(f"(An image is left out here, because {reason}.)")
        return
    if change:
        warn(f"An image was {change} to fit the model's limits.")
        yield Text(f"(This image was {change}.)")
    encoded = base64.b64encode(data).decode()
    yield Image(image_type(data), image.data if encoded == image.data else encoded)


def has_images(content: Content) -> bool:
    return any(isinstance(block, Image) for block in content)


class _Sent(NamedTuple):
    position: int  # of its step
    size: int


class ImageBudget:
    """Rewrites `steps` in place."""

    def __init__(self, endpoint: Endpoint, steps: list[Step], warn: Callable[[str], None]) -> None:
        self._steps, self._warn = steps, warn
        self._max_bytes = _MAX_BYTES_GEMINI if "gemini" in endpoint.model else _MAX_BYTES
        self._takes_images = endpoint.takes_images
        self._sent: deque[_Sent] = deque()

    def __len__(self) -> int:
        return len(self._sent)

    def admit(self, position: int) -> bool:
        """Fit the images of that step. True if that dropped any."""
        if not any(map(has_images, _contents(self._steps[position]))):
            return False
        if not self._takes_images:
            self._rewrite(
                position, lambda content: portable_content(content, images=False, if_empty="(no output)")
            )
            self._warn("The model does not see the images, which were left out: it takes only text.")
            return False
        self._rewrite(position, lambda content: fitted_content(content, self._warn))
        for content in _contents(self._steps[position]):
            self._sent += (_Sent(position, len(block.data)) for block in content if isinstance(block, Image))
        if not self._exceeds(1):
            return False
        before = len(self)
        # An image that the model has yet to see goes only if it must.
        while self._exceeds(_LEFT_AFTER_DROPPING if self._sent[0].position < position else 1):
            self._drop_oldest()
        self._warn_of_dropping(before)
        return True

    def keep_newest(self, count: int) -> bool:
        """True if that dropped any."""
        before = len(self)
        while len(self) > count:
            self._drop_oldest()
        if before > count:
            self._warn_of_dropping(before)
        return before > count

    def _warn_of_dropping(self, before: int) -> None:
        self._warn(
            f"The oldest {before - len(self)} of {before} images were left out, "
            "because the model cannot take so much in one request."
        )

    def _exceeds(self, share: float) -> bool:
        size = sum(sent.size for sent in self._sent)
        return len(self) > MAX_IMAGES * share or size > self._max_bytes * share

    def _drop_oldest(self) -> None:
        dropped = False

        def without_first_image(content: Content) -> Content:
            nonlocal dropped
            for at, block in enumerate(content):
                if isinstance(block, Image) and not dropped:
                    dropped = True
                    return (*content[:at], _DROPPED, *content[at + 1 :])
            return content

        self._rewrite(self._sent.popleft().position, without_first_image)

    def _rewrite(self, position: int, change: Callable[[Content], Content]) -> None:
        step = self._steps[position]
        if isinstance(step, UserMessage):
            self._steps[position] = replace(step, content=change(step.content))
        else:
            results = tuple(replace(result, content=change(result.content)) for result in step.results)
            self._steps[position] = replace(step, results=results)


def _contents(step: Step) -> list[Content]:
    return [step.content] if isinstance(step, UserMessage) else [result.content for result in step.results]
