"""The `todo` tool. The list is kept with the call's result, so it goes wherever the conversation goes."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from harness_host.tools.arguments import Arguments, TypedTool, about
from harness_host.tools.base import Action, Observed, ToolError
from hotbed.protocol.events import Todo, TodoStatus

_MOST_TODOS, _CHARACTERS = 50, 500


class TodoArgument(Arguments, frozen=True):
    text: str
    status: TodoStatus = "pending"


class TodoArguments(Arguments, frozen=True):
    todos: Annotated[tuple[TodoArgument, ...], about("The whole list, in order")]


class TodoTool(TypedTool[TodoArguments]):
    name = "todo"
    description = (
        "Set your to-do list, which the user sees. For work of several steps; "
        "update it in the same reply as the next step's calls."
    )
    arguments = TodoArguments

    def action_for(self, call: TodoArguments) -> Action:
        todos = tuple(Todo(" ".join(each.text.split()), each.status) for each in call.todos)
        if len(todos) > _MOST_TODOS or not all(0 < len(todo.text) <= _CHARACTERS for todo in todos):
            raise ToolError(
                f"The list holds up to {_MOST_TODOS} items, of 1 to {_CHARACTERS} characters each."
            )
        observed = Observed()
        run = partial(_keep, todos, observed)
        return Action(run, side_effects=False, records_intent=False, observed=observed)


async def _keep(todos: tuple[Todo, ...], observed: Observed) -> str:
    observed.todos = todos
    return f"{sum(todo.status == 'completed' for todo in todos)} of {len(todos)} are completed."


def todo_reminder(todos: Sequence[Todo]) -> str:
    """For a summary. Empty if nothing is left to do."""
    if all(todo.status == "completed" for todo in todos):
        return ""
    return "\n".join(["Your to-do list at this point:", *(f"- [{t.status}] {t.text}" for t in todos)])
