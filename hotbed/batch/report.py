"""A batch's progress on stderr, and its closing table on stdout."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator

from hotbed.batch.output_folder import OutputFolder
from hotbed.batch.results import TaskResult
from hotbed.ui.costs import dollars
from hotbed.ui.terminal import counted, in_columns, one_line, report

_MOST_ROWS = 50
_COLUMNS = ("TASK", "STATUS", "CHECK", "COST", "TIME", "ANSWER OR ERROR")


@contextlib.contextmanager
def progress(done: int, total: int) -> Iterator[Callable[[TaskResult], None]]:
    """Gives the function to call with each result. A terminal gets a bar, and anything else a line for each."""
    if not sys.stderr.isatty():
        numbers = iter(range(done + 1, total + 1))
        yield lambda result: report(f"[{next(numbers)}/{total}] {_line(result)}")
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as shown:
        bar = shown.add_task("", completed=done, total=total)

        def advance(result: TaskResult) -> None:
            if result.status != "success":
                shown.console.print(_line(result), markup=False, emoji=False, highlight=False)
            shown.advance(bar)

        yield advance


def closing_table(out: OutputFolder, task_ids: Collection[str]) -> Iterator[str]:
    """Of a large batch, only the first tasks that did not succeed."""
    rows, counts = [_COLUMNS], dict[str, int]()
    cost_usd, unpriced = 0.0, 0
    for result in (each for each in out.results() if each.id in task_ids):
        counts[result.status] = counts.get(result.status, 0) + 1
        cost_usd += result.usage.get("known_cost_usd", 0)
        unpriced += result.cost_usd is None and bool(result.usage or result.status == "unknown")
        if len(rows) <= _MOST_ROWS and (len(task_ids) <= _MOST_ROWS or result.status != "success"):
            rows.append(_row(result))
    if len(rows) > 1:
        yield from in_columns(rows)
    if unfinished := len(task_ids) - sum(counts.values()):
        counts["unfinished"] = unfinished
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    cost = dollars(cost_usd)
    if unpriced:
        cost = f"at least {cost}, and not known for {counted(unpriced, 'task')}" if cost_usd else "unknown"
    yield f"{counted(len(task_ids), 'task')}: {tally}. Cost: {cost}."
    yield f"Results: {out.results_file}"


def _row(result: TaskResult) -> tuple[str, str, str, str, str, str]:
    check = "-" if result.check is None else "passed" if result.check.passed else "failed"
    cost = "-" if result.cost_usd is None else dollars(result.cost_usd)
    return (
        result.id,
        result.status,
        check,
        cost,
        f"{result.duration_ms / 1000:.1f} s",
        one_line(_detail(result), 60),
    )


def _line(result: TaskResult) -> str:
    detail = "" if result.status == "success" else one_line(_detail(result), 300)
    return f"{result.id}: {result.status}" + (f": {detail}" if detail else "")


def _detail(result: TaskResult) -> str:
    if result.check and not result.check.passed:
        code = result.check.exit_code
        ending = "ran out of time" if code is None else f"exited with {code}"
        return f"The check {ending}. {result.check.output.strip().rpartition(chr(10))[2]}"
    return result.error.message if result.error else result.answer
