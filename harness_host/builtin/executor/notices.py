"""What the model learns of the workspace with a call's result, where the prompt could not tell it in time.

Whether it already knows is read from the context, so it is told again after a compaction has dropped that.
"""

import asyncio
import os
from functools import cached_property
from pathlib import Path

from harness_host.builtin.run import AgentRun
from harness_host.tools.base import Action, ToolError
from harness_host.tools.output import result_limit
from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.instructions.files import INSTRUCTION_NAMES, Instructions
from hotbed.instructions.reader import real
from hotbed.policy.effects import ReadFile, WriteFile
from hotbed.policy.policy import Allow
from hotbed.protocol.records import Exchange, Text, ToolResult

_FILES_NAMED = 40
# It runs nothing that a repository names or holds. That rules out the user's filters too: the repository
# chooses the files that they get, and one such as `python -m nbstripout` imports from the repository's folder.
_GIT_STATUS = r"""
export LC_ALL=C GIT_ALLOW_PROTOCOL=none GIT_NO_LAZY_FETCH=1
unset GIT_CONFIG  # `git config` alone would read that file
exec 2>/dev/null
keys=$(git config --list --name-only) || exit
options=(-c core.fsmonitor= -c core.hooksPath=/dev/null -c color.status=false -c core.quotePath=false)
set -f; IFS=$'\n'
for key in $keys; do
  case $key in
    filter.*=*) exit 1 ;;  # `-c` cannot name it
    filter.*) options+=(-c "$key=") ;;
  esac
done
git --no-optional-locks "${options[@]}" -c status.relativePaths=true \
  status --short --no-branch --no-renames --untracked-files=normal --ignore-submodules=all
"""
# Instructions in these come from other people's projects.
_FOREIGN = frozenset({".git", "node_modules", "site-packages", "third_party", "vendor"})


class WorkspaceNotices:
    def __init__(self, run: AgentRun) -> None:
        self._run, self._runtime = run, run.runtime
        self._changes_told = False
        self._is_wanted = run.runtime.profile.agent.instructions

    def prepare(self) -> None:
        """A call is likely soon."""
        _ = self._earlier_changes

    async def before_call(self) -> None:
        """Returns once git has looked, so that nothing of the agent's is taken for the user's."""
        if self._earlier_changes and not self._earlier_changes.done():
            await asyncio.wait([self._earlier_changes])

    def take(self, action: Action) -> list[Text]:
        notices = self._new_instructions(action) if self._is_wanted else []
        if (changes := self._earlier_changes) and changes.done() and not self._changes_told:
            self._changes_told = True
            notices.append(changes.result())
        return [Text(well_formed(notice)) for notice in notices if notice]

    @cached_property
    def _earlier_changes(self) -> asyncio.Task[str] | None:
        """For a session's first call. In a note it would be stale, or else hold up the first token."""
        has_worked = self._runtime.conversation.context.summary or self._results()
        may_change = self._run.stored and not self._runtime.tools.keys().isdisjoint(("write", "edit", "bash"))
        if has_worked or not (may_change and self._is_wanted and self._runtime.profile.settings.git_status):
            return None
        return asyncio.create_task(self._ask_git()) if self._runtime.reader().repository else None

    async def _ask_git(self) -> str:
        try:
            done = await self._runtime.shell.run_git(_GIT_STATUS)
        except ToolError:
            return ""
        if done.status != 0 or not (files := done.output.splitlines()):
            return ""
        more = [f"and {len(files) - _FILES_NAMED} more"] if len(files) > _FILES_NAMED else []
        heading = "[These files were already changed before you began, as `git status --short` shows them:"
        return "\n".join([heading, *files[:_FILES_NAMED], *more]) + "]"

    def _new_instructions(self, action: Action) -> list[str]:
        context = self._runtime.tool_context
        paths = [Path(e.path) for e in action.effects if isinstance(e, ReadFile | WriteFile)]
        folders = [
            folder
            for path in (*paths, *map(Path, action.folders))
            for folder in self._subfolders_to(path)
            if any(os.path.exists(folder / name) for name in INSTRUCTION_NAMES)
        ]
        if not folders:
            return []
        reader = self._runtime.reader()
        try:
            found = Instructions(reader, folders).by_path
        except HotbedError as error:
            reader.warnings.append(error.message)
            found = {}
        for warning in reader.warnings:
            self._run.reporter.warn(well_formed(warning))
        known = {
            block.text for result in self._results() for block in result.content if isinstance(block, Text)
        }
        notices = (
            self._notice(path, text)
            for path, text in found.items()
            if real(path) not in paths and context.policy.decide(ReadFile(str(real(path)))) == Allow()
        )
        return [notice for notice in notices if well_formed(notice) not in known]

    def _notice(self, path: Path, text: str) -> str:
        if len(text.encode()) > result_limit(self._runtime.conversation.window):
            return f"[{path} has instructions for work in this subfolder. Read it.]"
        return (
            f"[Instructions for work in this subfolder, from {path}:]\n{self._runtime.profile.redact(text)}"
        )

    def _subfolders_to(self, path: Path) -> list[Path]:
        """From the workspace down to the path itself, which may be a folder."""
        folder, folders = Path(self._runtime.tool_context.policy.folders.real_workspace), []
        for name in path.relative_to(folder).parts if path.is_relative_to(folder) else ():
            if name in _FOREIGN:
                break
            folders.append(folder := folder / name)
        return folders

    def _results(self) -> list[ToolResult]:
        steps = self._runtime.conversation.context.steps
        earlier = (result for step in steps if isinstance(step, Exchange) for result in step.results)
        return [*earlier, *self._run.draft.results.values()]
