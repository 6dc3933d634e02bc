"""Runs git for a batch. That is outside the sandbox, so only ever with a git folder that no task can write."""

import functools
import os
import shutil
from pathlib import Path
from typing import IO

from hotbed.batch.children import start_child
from hotbed.content.redaction import redact, url_passwords
from hotbed.errors import HotbedError
from hotbed.processes.git import GitFailed, run_git
from hotbed.processes.search_path import safe_path

_TIMEOUT_S = 3600
# Set inside a hook or an alias, where they would lead git to the user's own repository.
_PLACES = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "NAMESPACE", "SHALLOW_FILE")


async def git(
    *arguments: str | Path,
    index: Path | None = None,
    given: IO[bytes] | None = None,
    output: IO[bytes] | None = None,
) -> str:
    """Without the user's config, whose filters a `.gitattributes` could name. Raises HotbedError."""
    env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "none"}
    env |= {"GIT_INDEX_FILE": str(index)} if index else {}
    return await _run(list(map(str, arguments)), env, output, given)


async def git_as_user(*arguments: str | Path) -> str:
    """With the user's logins and config, for reading a task's repository. Raises HotbedError."""
    env = {name: value for name, value in os.environ.items() if name.removeprefix("GIT_") not in _PLACES}
    env |= {
        "PATH": safe_path(os.environ),  # for ssh and the credential helpers
        "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_LAZY_FETCH": "1",  # from a remote that the repository's own config names
    }
    return await _run(list(map(str, arguments)), env, None, None)


@functools.cache
def program() -> str:
    if found := shutil.which("git", path=safe_path(os.environ)):
        return found
    raise HotbedError("git_failed", "A batch needs git, which is not on PATH.")


async def _run(
    arguments: list[str], env: dict[str, str], output: IO[bytes] | None, given: IO[bytes] | None
) -> str:
    start = functools.partial(start_child, env=env, cwd="/")
    try:
        return await run_git(start, program(), arguments, _TIMEOUT_S, given=given, output=output)
    except GitFailed as error:
        cause = redact(str(error), url_passwords(" ".join(arguments)))
        raise HotbedError("git_failed", f"git failed: {cause}") from None
