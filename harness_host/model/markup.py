"""Separates an answer from the markup that a model wrote and its server did not parse.

Text is held back only while it may be the start of a tag. A tag in code or in a sentence is a quotation.
"""

import re
from collections.abc import Collection
from typing import NamedTuple, Protocol

_THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
}
_ORDINARY_XML = ("<thought>", "<reasoning>")  # so they are thinking only at the start of a reply
_OPENERS = {closer: opener for opener, closer in _THINKING_TAGS.items() if opener not in _ORDINARY_XML}
_CALL_TAGS = (
    *("<tool_call>", "<tool_calls>", "<tool_use>", "<function_call>", "<function_calls>", "<function="),
    *("<invoke name=", "<minimax:tool_call>", "<seed:tool_call>", "[TOOL_CALLS]", "[TOOL_REQUEST]"),
    *(
        "<|python_tag|>",
        "<|tool_call>",
        "<|tool_call|>",
        "<|tool_call_start|>",
        "<|tool_calls_section_begin|>",
    ),
    *("<\uff5ctool▁calls▁begin\uff5c>", "<\uff5cDSML\uff5c"),
)
# OpenAI's harmony format: a header names the channel of the message that follows.
_HEADER_TAGS, _HEADER_END = ("<|start|>", "<|channel|>"), "<|message|>"
_MESSAGE_ENDS = ("<|end|>", "<|return|>")
_TAGS = (*_THINKING_TAGS, *_OPENERS, *_CALL_TAGS, *_HEADER_TAGS, *_MESSAGE_ENDS)
_TAG_PREFIXES = frozenset(tag[:length] for tag in _TAGS for length in range(1, len(tag)))

# In a reply's binding, it says that the reply had a closing tag with no opening, as the next one will.
UNOPENED_THINKING = "+unopened"
STARTS_IN_THINKING = re.compile(r"(?i)deepseek-r1|qwq|qwen3.*thinking")  # the models that are known for it

_TAG_START = re.compile(r"[<\[◁]")
_CODE_MARK = re.compile(r"`+|~{3,}|\n")
_CALL_BODY = r"""\s*(?:[{\[<]|"?[\w.:-]+"?(?:>\s*[{<]|\s*[{<]|[(\[]))"""  # arguments, perhaps after a name
_UNFINISHED_CALL = r"""\s*"?[\w.:-]*"?>?\s*"""
_QUOTES = tuple("\"'(\u201c\u2018")
_LOOKAHEAD = 200  # characters after a tag, by when it is clear what the tag was


class Output(Protocol):
    def text(self, delta: str) -> None: ...

    def thinking(self, delta: str) -> None: ...

    def text_was_thinking(self) -> None: ...


class MarkupHints(NamedTuple):
    tools: Collection[str] = ()  # their names
    starts_in_thinking: bool = False  # the model's template opens the thinking tag for it


NO_HINTS = MarkupHints()


class MarkupFilter:
    def __init__(self, output: Output, hints: MarkupHints) -> None:
        self.found_call = False
        self.found_unopened_thinking = False
        self._output, self._tools = output, hints.tools
        self._unsure = hints.starts_in_thinking  # text waits for a closing tag, or for the end
        self._held = ""
        self._answer: list[str] = []  # not yet passed on
        self._place = _Place()
        self._closer = ""  # while inside thinking
        self._has_thought = self._in_harmony = False
        self._quoted: set[str] = set()

    def feed(self, delta: str, *, final: bool = False) -> None:
        is_mid_answer = not (self._held or self._closer or self._answer or self.found_call or self._unsure)
        if (
            is_mid_answer and delta and not (self._place.at_start or _TAG_START.search(delta))
        ):  # nearly always
            self._place.add(delta)
            self._output.text(delta)
            return
        text, at = self._held + delta, 0
        while at < len(text) and (reached := self._advance(text, at, final)) is not None:
            at = reached
        self._held = text[at:]
        if final or not (self._unsure or self._place.at_start):
            self._pass_answer_on()

    def _advance(self, text: str, at: int, final: bool) -> int | None:
        """Deals with some of `text` from `at`, and returns how far. None means that more must come first."""
        if self.found_call:
            self._output.thinking(text[at:])
            return len(text)
        if self._closer:
            return self._read_thinking(text, at, final)
        if self._place.at_start:
            rest = text[at:].lstrip()
            if self._has_thought and len(rest) < len(text) - at:
                return len(text) - len(rest)
            if rest.startswith("{"):
                is_call = self._is_json_call(rest)
                if is_call is None and not final:
                    return None
                if is_call:
                    return self._begin_call(at)
        found = _TAG_START.search(text, at)
        if found and found.start() == at:
            return self._read_tag(text, at, final)
        return self._keep(text, at, found.start() if found else len(text))

    def _read_thinking(self, text: str, at: int, final: bool) -> int | None:
        end = text.find(self._closer, at)
        if end >= 0:
            self._output.thinking(text[at:end])
            end, self._closer = end + len(self._closer), ""
            return end
        starts = range(max(at, len(text) - len(self._closer)), 0 if final else len(text))
        end = next((start for start in starts if self._closer.startswith(text[start:])), len(text))
        self._output.thinking(text[at:end])
        return end if end > at else None

    def _read_tag(self, text: str, at: int, final: bool) -> int | None:
        ahead = text[at : at + _LOOKAHEAD]
        can_wait = not final and len(ahead) < _LOOKAHEAD
        is_partial = not ahead.startswith(_TAGS)
        if is_partial and not (can_wait and ahead in _TAG_PREFIXES):
            return self._keep(text, at, at + 1)
        if self._place.in_code() or self._place.tail.endswith(_QUOTES):
            return self._keep(text, at, at + 1)
        if is_partial:
            return None
        tag = next(tag for tag in _TAGS if ahead.startswith(tag))
        end, after = at + len(tag), ahead[len(tag) :]
        in_sentence = self._place.in_sentence()
        if tag in _CALL_TAGS:
            if re.match(_CALL_BODY, after):
                return self._begin_call(at)
            if re.fullmatch(_UNFINISHED_CALL, after):
                if can_wait:
                    return None
                if self._place.at_start:
                    return self._begin_call(at)
        elif tag in _HEADER_TAGS and not in_sentence:
            header, whole, _ = after.partition(_HEADER_END)
            if whole:
                return self._begin_message(header, at, end + len(header) + len(whole))
            if can_wait:
                return None
        elif tag in _MESSAGE_ENDS and self._in_harmony:
            return end
        elif tag in _THINKING_TAGS and (self._place.at_start if tag in _ORDINARY_XML else not in_sentence):
            self._begin_thinking(_THINKING_TAGS[tag])
            return end
        elif tag in _OPENERS and self._may_close_unopened(tag):
            self._end_unopened_thinking()
            return end
        elif tag in _OPENERS and self._place.at_start:
            return end
        self._quoted.add(tag)
        return self._keep(text, at, end)

    def _may_close_unopened(self, closer: str) -> bool:
        if self._has_thought or _OPENERS[closer] in self._quoted:
            return False
        return not self._place.in_sentence() or self._place.tail.endswith((". ", "? ", "! "))

    def _is_json_call(self, text: str) -> bool | None:
        """Whether the reply is a bare call of one of the tools. None if that is not yet clear."""
        start = "".join(text[:_LOOKAHEAD].split())
        calls = [f'{{"name":"{tool}","{key}"' for tool in self._tools for key in ("arguments", "parameters")]
        if start.startswith(tuple(calls)):
            return True
        return None if len(text) < _LOOKAHEAD and any(call.startswith(start) for call in calls) else False

    def _begin_message(self, header: str, start: int, end: int) -> int:
        self._in_harmony, self._unsure = True, False
        if "to=" in header:
            return self._begin_call(start)
        if "analysis" in header:
            self._begin_thinking(_MESSAGE_ENDS[0])
        return end

    def _begin_call(self, at: int) -> int:
        self._interrupt_answer()
        self.found_call = True
        return at

    def _begin_thinking(self, closer: str) -> None:
        self._interrupt_answer()
        self._closer, self._has_thought, self._unsure = closer, True, False

    def _end_unopened_thinking(self) -> None:
        self.found_unopened_thinking = not self._place.at_start
        self._output.text_was_thinking()
        self._output.thinking("".join(self._answer))
        self._answer, self._place = [], _Place()
        self._has_thought, self._unsure = True, False

    def _keep(self, text: str, start: int, end: int) -> int:
        self._answer.append(text[start:end])
        self._place.add(text[start:end])
        return end

    def _interrupt_answer(self) -> None:
        if self._place.at_start:  # blank lines before markup are no answer
            self._answer.clear()
        self._pass_answer_on()

    def _pass_answer_on(self) -> None:
        answer, self._answer = "".join(self._answer), []
        if answer:
            self._output.text(answer)


class _Place:
    """Where the answer so far ends, in Markdown's terms. It reads the text only when a tag may follow."""

    def __init__(self) -> None:
        self.at_start = True
        self.tail = ""  # the last two characters
        self._unread: list[str] = []
        self._fence = self._span = ""  # the marks that opened them
        self._indent, self._line_is_blank = 0, True

    def add(self, text: str) -> None:
        self.at_start = self.at_start and text.isspace()
        self.tail = (self.tail + text[-2:])[-2:]
        self._unread.append(text)

    def in_code(self) -> bool:
        self._read()
        return bool(self._fence or self._span) or (self._indent >= 4 and not self.at_start)

    def in_sentence(self) -> bool:
        self._read()
        return not self._line_is_blank and self.tail[-1] in " *_>"

    def _read(self) -> None:
        text, self._unread, at = "".join(self._unread), [], 0
        for mark in _CODE_MARK.finditer(text):
            self._read_words(text[at : mark.start()])
            self._read_mark(mark[0])
            at = mark.end()
        self._read_words(text[at:])

    def _read_words(self, words: str) -> None:
        if self._line_is_blank:
            words = words.expandtabs(4)
            self._indent += len(words) - len(words.lstrip())
            self._line_is_blank = not words.strip()

    def _read_mark(self, mark: str) -> None:
        if mark == "\n":
            if len(self._span) >= 3:  # a fence that began after other text, as in a list item
                self._fence = self._span
            self._span, self._indent, self._line_is_blank = "", 0, True
            return
        if self._fence:
            if mark.startswith(self._fence):
                self._fence = ""
        elif mark == self._span:
            self._span = ""
        elif not self._span and (mark[0] == "`" or self._line_is_blank):
            self._span = mark
        self._line_is_blank = False
