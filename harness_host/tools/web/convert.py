"""Turns a downloaded page into text for a model."""

from harness_host.tools.base import ToolError
from harness_host.tools.web.download import BODY_BYTES, Page

_HTML = ("text/html", "application/xhtml+xml")


def is_markdown(page: Page) -> bool:
    named = page.url.path.endswith((".md", "/llms.txt", "/llms-full.txt"))
    return page.media_type == "text/markdown" or (named and page.media_type not in _HTML)


def page_text(page: Page) -> str:
    try:
        text = page.body[:BODY_BYTES].decode(page.charset, "replace")
    except (LookupError, UnicodeError):
        raise ToolError(f"{page.url} is in an unknown character set, {page.charset}.") from None
    if "\0" in text or page.media_type == "application/pdf":
        raise ToolError(f"{page.url} is not text but {page.media_type}. Download it with bash.")
    if page.media_type in _HTML:
        text = _markdown(text)
    if len(page.body) > BODY_BYTES:
        return f"{text}\n\n[The download was cut at {BODY_BYTES} bytes.]"
    return text or "[The page has no text.]"


def _markdown(html: str) -> str:
    from markdownify import markdownify

    try:
        # Images are often inline data; escapes would corrupt identifiers.
        return markdownify(
            html, heading_style="atx", strip=["img"], escape_underscores=False, escape_asterisks=False
        )
    except RecursionError:
        raise ToolError("The page's HTML is nested too deeply to convert. Download it with bash.") from None
