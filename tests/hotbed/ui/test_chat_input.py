import asyncio
import os

import pytest

from hotbed.ui.chat.files import FileSearch
from hotbed.ui.chat.pastes import Pastes
from hotbed.ui.chat.prompts import ATTACHED_BYTES, attachments, mention, prompt_block, quoted_command
from tests.e2e.agent.user import put
from tests.e2e.clients.rig import PNG
from tests.hotbed.ui.test_chat_view import text


def test_the_picker_ranks_names_first_and_leaves_out_what_git_ignores(workspace):
    names = ["src/main.py", "docs/domain.md", "main/x.txt", "my/admin.txt", "m/a/i/n.txt", "build/main.o"]
    for name in [*names, ".git/main", "other.txt", "日本語/Été.md"]:
        put(workspace / name, "")
    put(workspace / ".gitignore", "build\n")

    async def found(*queries):
        changed = asyncio.Event()
        search, results = FileSearch(str(workspace), changed.set), []
        for query in queries:
            search.matches(query)
            while search.is_searching:
                changed.clear()
                await changed.wait()
            results.append(search.matches(query))
        return results

    main, accented, odd, outside = asyncio.run(found("MAIN", "日été", "[^\\", "../work"))
    assert main == ["main/", "src/main.py", "main/x.txt", "docs/domain.md", "my/admin.txt", "m/a/i/n.txt"]
    assert (accented, odd, outside) == (["日本語/Été.md"], [], ["../workspace/"])


def test_only_files_that_are_mentioned_are_attached_and_the_rest_is_explained(workspace):
    (workspace / 'my "notes".txt').write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    (workspace / "shot.png").write_bytes(PNG)
    (workspace / "big.txt").write_text("x" * (ATTACHED_BYTES + 1))
    (workspace / "data.bin").write_bytes(b"\xff\0")
    (workspace / "example.com").write_text("no mention")
    os.mkfifo(workspace / "pipe")
    typed = (
        mention('my "notes".txt') + ", (@big.txt) @data.bin shot.png @shot.png @pipe @cache me@example.com @."
    )
    attached = attachments(typed, str(workspace))
    assert attached.texts == ["<file path='my \"notes\".txt'>\none\ntwo\n</file>"]
    assert attached.images == [PNG]
    shown = text([prompt_block("\n\n".join(["look", *attached.texts]), attached.remarks)], 100)
    assert shown.splitlines()[1:] == [
        "> look",
        '  + my "notes".txt (2 lines)',
        "  + big.txt is too long to attach, so the model has only its path",
        "  + data.bin is not UTF-8 text, so the model has only its path",
        "  + shot.png (image)",
    ]


@pytest.mark.parametrize("form", ["{}/a b.png", "'{}/a b.png' ", "{}/a\\ b.png", "file://{}/a%20b.png"])
def test_a_dropped_image_is_attached_however_the_terminal_quotes_it(workspace, form):
    (workspace / "a b.png").write_bytes(PNG)
    assert attachments(Pastes().fold(form.format(workspace)), "/").images == [PNG]


def test_a_long_paste_is_a_label_until_it_is_sent():
    pastes, pasted = Pastes(), "line [Paste 1: 9 lines] \\1\r\n" * 9
    label = pastes.fold(pasted)
    assert (label, pastes.fold("a\rb"), pastes.fold("")) == ("[Paste 1: 9 lines]", "a\nb", "")
    assert pastes.unfolded(f"see {label}") == "see " + pasted.replace("\r", "")


def test_an_attached_command_is_named_as_it_was_typed():
    command = r"""printf '%s\n' "a b" """.strip()
    shown = text([prompt_block("why?\n\n" + quoted_command(command, "a b"))], 100)
    assert shown.splitlines()[-1] == f"  + the output of {command}"
