"""What the README, the changelog and the manual point at exists."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from hotbed.cli import _COMMANDS

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
SOURCE_PATH = re.compile(
    r"(hotbed|supervisor|runner|harness_host|sidecar_mcp|cache|scripts|tests)/[\w./]*|\w[\w/]*\.py"
)


def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def spans(page, kind):
    return [span for block in blocks(page) for span in block.children or () if span.type == kind]


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = blocks(page)
    titles = [parsed[at + 1].content for at, block in enumerate(parsed) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    addresses = [span.attrs["href"] for span in spans(page, "link_open")]
    addresses += [span.attrs["src"] for span in spans(page, "image")]
    return [address for address in addresses if "://" not in address]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_references(page):
    paths = [span.content for span in spans(page, "code_inline") if SOURCE_PATH.fullmatch(span.content)]
    missing = [path for path in paths if not (CHECKOUT / path).exists()]
    return [link for link in links(page) if not leads_somewhere(page, link)] + missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_anchor_and_source_path_exists(page):
    assert broken_references(page) == []


def test_a_missing_page_anchor_image_or_source_file_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`/c\n[ok](#a-bc) [x](#d) [x](gone.md) ![x](gone.png) `runner/` `runner/gone.py`")
    assert broken_references(page) == ["#d", "gone.md", "gone.png", "runner/gone.py"]


def test_the_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md")}
    assert pages <= set(links(CHECKOUT / "README.md"))


def test_the_command_lines_page_names_every_command():
    named = {span.content.removeprefix("hotbed ") for span in spans(CHECKOUT / "docs/cli.md", "code_inline")}
    assert _COMMANDS.keys() <= named
