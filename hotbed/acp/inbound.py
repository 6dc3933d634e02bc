"""What an editor sends, in Hotbed's terms: a request to open a session, and a prompt's blocks."""

import base64
import os
from collections.abc import Sequence
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from acp import schema

from hotbed.content.images import image_type
from hotbed.content.text import quoted_file
from hotbed.errors import HotbedError

_McpServer = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
_Choice = schema.InitialSessionConfigOption1 | schema.InitialSessionConfigOption2


class Opening(NamedTuple):
    """What the requests that create, load and resume a session have in common."""

    cwd: str
    directories: list[str]
    servers: dict[str, dict[str, object]]  # shaped like `mcpServers` in mcp.json
    choices: dict[str, object]  # by the id of the config option
    prompts: dict[str, str | None]  # fields of the session's agent; empty if the editor gives none

    @classmethod
    def of(
        cls,
        cwd: str,
        additional_directories: Sequence[str] | None,
        mcp_servers: Sequence[_McpServer] | None,
        config_options: Sequence[_Choice] | None,
        system_prompt: schema.SystemPrompt | None,
        **_: object,
    ) -> Self:
        directories = [absolute(path, "additionalDirectories") for path in additional_directories or ()]
        if missing := [path for path in directories if not os.path.isdir(path)]:
            raise HotbedError("bad_request", f"{missing[0]!r} in `additionalDirectories` is not a folder.")
        choices: dict[str, object] = {each.config_id: each.value for each in config_options or ()}
        if len(choices) < len(config_options or ()):
            raise HotbedError("bad_request", "`configOptions` names an option twice.")
        servers = {server.name: _entry_for(server) for server in mcp_servers or ()}
        return cls(absolute(cwd, "cwd"), directories, servers, choices, _prompts_of(system_prompt))

    @property
    def roots(self) -> list[str]:
        return [self.cwd, *self.directories]


def absolute(path: str, field: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise HotbedError("bad_request", f"`{field}` takes only an absolute path, not {path!r}.")
    return path


def prompt_of(blocks: Sequence[object]) -> tuple[str, list[bytes]]:
    """The text and the images. A mention stays in its sentence, and an embedded file follows the text."""
    words, files, images = [], [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ImageContentBlock():
                images.append(_decoded(block.data))
            case schema.ResourceContentBlock():
                words.append(_place(block.uri))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                words.append(_place(resource.uri))
                if isinstance(resource, schema.TextResourceContents):
                    files.append(quoted_file(_place(resource.uri), resource.text))
                elif image_type(content := _decoded(resource.blob)):
                    images.append(content)
                elif not resource.uri.startswith("file://"):  # the model can read a file for itself
                    raise HotbedError("bad_request", f"{resource.uri!r} is not text, an image or a file.")
            case _:
                raise HotbedError(
                    "bad_request", "A prompt may hold text, images and resources, but no audio."
                )
    return "\n\n".join([_joined(words), *files]), images


def _prompts_of(given: schema.SystemPrompt | None) -> dict[str, str | None]:
    if given is None:
        return {}
    texts = [block.text for block in given.content if isinstance(block, schema.TextContentBlock)]
    if len(texts) < len(given.content) or given.mode not in ("append", "override"):
        raise HotbedError("bad_request", "`systemPrompt` takes only text, to `append` or to `override` with.")
    text = "\n\n".join(texts)
    if not text.strip():
        raise HotbedError("bad_request", "`systemPrompt` is empty.")
    return (
        {"append_prompt": text} if given.mode == "append" else {"system_prompt": text, "append_prompt": None}
    )


def _entry_for(server: _McpServer) -> dict[str, object]:
    if isinstance(server, schema.AcpMcpServer):
        raise HotbedError("bad_request", f"The MCP server {server.name!r} must use stdio, HTTP or SSE.")
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return {"command": server.command, "args": list(server.args), "env": env}
    headers = {header.name: header.value for header in server.headers}
    return {"type": server.type, "url": server.url, "headers": headers}


def _joined(words: list[str]) -> str:
    text = ""
    for word in words:
        text += word if not text[-1:].strip() or not word[:1].strip() else f" {word}"
    return text


def _place(uri: str) -> str:
    if not uri.startswith("file://"):
        return uri
    try:
        parts = urlsplit(uri)
    except ValueError as error:
        raise HotbedError("bad_request", f"{uri!r} is not a valid link: {error}.") from None
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise HotbedError("bad_request", "An attachment is not valid base64.") from None
