"""What a paste puts in the editor: short text as it is, a label for long text, and a mention for an image."""

import os
import re
import shlex
import shutil
import tempfile
from urllib.parse import unquote

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.processes.search_path import safe_path
from hotbed.ui.chat.prompts import IMAGE_NAME, mention
from hotbed.ui.terminal import counted

_SHORT_LINES, _SHORT_CHARACTERS = 5, 800
_CLIPBOARD_PROGRAMS = ("wl-paste", "xclip", "osascript")  # which Pillow takes from PATH
_LABEL = re.compile(r"\[Paste \d+: [\d,]+ \w+\]")


class Pastes:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by label
        self._images: tempfile.TemporaryDirectory[str] | None = None

    def fold(self, pasted: str) -> str:
        text = well_formed(pasted).replace("\r\n", "\n").replace("\r", "\n")
        lines = len(text.splitlines())
        if lines <= _SHORT_LINES and len(text) <= _SHORT_CHARACTERS:
            return "".join(f"{mention(path)} " for path in _dropped_images(text)) or text
        size = counted(lines, "line") if lines > 1 else f"{len(text):,} characters"
        label = f"[Paste {len(self._texts) + 1}: {size}]"
        self._texts[label] = text
        return label

    def unfolded(self, text: str) -> str:
        return _LABEL.sub(lambda label: self._texts.get(label[0], label[0]), text)

    def ending(self, text: str) -> int:
        """The length of the label that the text ends with, or 0."""
        return next((len(label) for label in self._texts if text.endswith(label)), 0)

    def from_clipboard(self) -> str:
        """Mentions of the clipboard's image, or of the files that it names. It blocks."""
        from PIL import ImageGrab

        for name in _CLIPBOARD_PROGRAMS:
            if (found := shutil.which(name)) and found != shutil.which(name, path=safe_path(os.environ)):
                problem = f"The clipboard is not read with {found}, which an agent could have put there."
                raise HotbedError("bad_request", f"{problem} Give the image's path instead.")
        try:
            content = ImageGrab.grabclipboard()
        except NotImplementedError:
            raise HotbedError(
                "bad_request",
                "The clipboard needs a desktop with wl-paste or xclip. Give the image's path instead.",
            ) from None
        except OSError as error:
            raise HotbedError(
                "bad_request", f"The clipboard cannot be read: {error}. Give the image's path instead."
            ) from None
        if not content:
            raise HotbedError("bad_request", "The clipboard holds no image.")
        if not isinstance(content, list):
            self._images = self._images or tempfile.TemporaryDirectory(prefix="hotbed-")
            path = os.path.join(self._images.name, f"image-{len(os.listdir(self._images.name)) + 1}.png")
            content.save(path)
            content = [path]
        return "".join(f"{mention(path)} " for path in content)

    def close(self) -> None:
        if self._images:
            self._images.cleanup()


def _dropped_images(text: str) -> list[str]:
    """A terminal pastes a dropped file as a path, which may be quoted for a shell, or as a URL."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = []
    for candidates in ([text.strip()], words):
        paths = [unquote(word[7:]) if word.startswith("file://") else word for word in candidates]
        if all(IMAGE_NAME.search(path) and os.path.isabs(path) and os.path.isfile(path) for path in paths):
            return paths
    return []
