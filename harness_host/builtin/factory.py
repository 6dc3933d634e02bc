"""Builds the agent that a profile describes, and the sub-agents that it starts."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from harness_host.builtin.agent import Agent, AgentRuntime
from harness_host.builtin.budget import Meter
from harness_host.builtin.context.notes import compose_note
from harness_host.builtin.context.system_prompt import as_seen_by, system_prompt
from harness_host.builtin.executor.calls import (
    approve,
    ask_caller,
    ask_for_server,
    ask_question,
    check_rules,
    current_call,
)
from harness_host.builtin.loop import run_agent
from harness_host.builtin.run import AgentRun
from harness_host.model.client import HttpModel
from harness_host.model.completion import follow_instruction
from harness_host.model.relay import RelayAccess
from harness_host.model.types import Model
from harness_host.reporter import NestedReporter
from harness_host.supervisor_client import SupervisorClient
from harness_host.tools.ask_user import AskUser
from harness_host.tools.base import Action, Processes, Tool, ToolContext, ToolError
from harness_host.tools.builtin import BuiltinTools
from harness_host.tools.caller import RemoteTool
from harness_host.tools.mcp.toolset import McpTools
from harness_host.tools.shell import Shell
from harness_host.tools.shell.job_client import JobClient
from harness_host.tools.source import FixedTools, ToolSource
from harness_host.tools.task import MAX_DEPTH, Delegation, TaskTool
from harness_host.tools.todo import TodoTool
from hotbed.errors import HotbedError
from hotbed.policy.policy import narrowed_to, narrowed_to_read_only
from hotbed.protocol.context import Context
from hotbed.protocol.frames import FindSubAgent, LoadHarness
from hotbed.protocol.records import Text, UserMessage
from hotbed.settings.agents import AgentDefinition, SubAgentDefinition
from hotbed.settings.home import Home
from hotbed.settings.profile import Endpoint, Profile

_SUB_AGENT = (
    "You are a sub-agent. Only your last message reaches the agent that sent you, so make it a full report."
)


def load_agent(
    load: LoadHarness,
    supervisor: SupervisorClient,
    processes: Processes,
    meter: Meter,
    *,
    model: Model | None = None,
    depth: int = 0,
) -> AgentRuntime:
    """A `model` takes the place of the profile's."""
    profile = load.config.profile

    def model_at(endpoint: Endpoint | None) -> Model | None:
        if endpoint is None:
            return None
        refusals = Home(load.config.state_folder, load.config.config_folder).refusals
        owner = "" if depth else load.config.session_id  # a sub-agent has a conversation of its own
        relay = RelayAccess(load.config.relay_socket, load.config.relay_token, owner)
        return HttpModel(
            endpoint,
            profile.settings,
            load.config.session_id,
            meter,
            refusals_folder=refusals,
            relay=relay,
        )

    model = model or model_at(profile.model)
    assert model is not None
    context = _tool_context(load, processes, meter)
    shell = Shell(context, JobClient(supervisor))
    extra: list[Tool] = []
    if depth < MAX_DEPTH:
        extra.append(TaskTool(context, partial(_delegate, depth + 1), _sub_agents(load)))
    if not depth:
        extra.append(TodoTool(context))
    if profile.asks_user and not depth:
        extra.append(AskUser(context, ask_question))
    tools: list[ToolSource] = [BuiltinTools(context, shell, model.context_window, load.context, extra)]
    if profile.caller_tools:
        tools.append(FixedTools([RemoteTool(tool, ask_caller) for tool in profile.caller_tools]))
    if profile.mcp and profile.offers_mcp:
        tools.append(McpTools(load, profile.mcp, model.context_window, context, ask_for_server))
    prompt = system_prompt(load.workspace_prompt, profile.agent)
    agent = Agent(prompt, tuple(tools), model, model_at(profile.fallback_model))
    return AgentRuntime(agent, load, context, shell, supervisor, meter)


def _tool_context(load: LoadHarness, processes: Processes, meter: Meter) -> ToolContext:
    config, profile = load.config, load.config.profile
    summarise = None
    if profile.fast_model:
        settings = replace(profile.settings, thinking="minimal")
        summarise = partial(follow_instruction, HttpModel(profile.fast_model, settings, meter=meter))
    return ToolContext(
        workspace=Path(config.workspace),
        home=Home(config.state_folder, config.config_folder),
        session_id=config.session_id,
        settings=profile.settings,
        env=config.env,
        readable=tuple(map(Path, load.workspace_prompt.readable)),
        processes=processes,
        redact=profile.redact,
        approve=approve,
        check_rules=check_rules,
        summarise=summarise,
        under_ask=profile.under_ask,
        ceiling=profile.ceiling,
    )


def _sub_agents(load: LoadHarness) -> dict[str, str]:
    """The descriptions of those that `task` can name."""
    agent, in_files = load.config.profile.agent, load.workspace_prompt.agents
    if isinstance(agent.agents, dict):
        return {name: each.description for name, each in agent.agents.items()}
    if agent.agents is None:
        return in_files if agent.instructions else {}
    return {name: in_files[name] for name in agent.agents if name in in_files}


def _agents_in_common(
    parent: LoadHarness, child: AgentDefinition
) -> dict[str, SubAgentDefinition] | tuple[str, ...]:
    """Those that a named sub-agent can name in its turn."""
    takes_any = child.agents is None and child.instructions
    names = [name for name in _sub_agents(parent) if takes_any or name in (child.agents or ())]
    inline = parent.config.profile.agent.agents
    return {name: inline[name] for name in names} if isinstance(inline, dict) else tuple(names)


def _delegate(depth: int, task: Delegation) -> Action:
    return Action(lambda: _run_sub_agent(task, depth), side_effects=not task.read_only)


async def _profile_for(task: Delegation, parent: AgentRun) -> Profile:
    """Its parent's, with the fast model or else with what the named agent has. Raises ToolError."""
    profile = narrowed_to_read_only(parent.runtime.profile) if task.read_only else parent.runtime.profile
    if not task.agent:
        return replace(profile, model=profile.fast_model or profile.model)
    answer = await parent.reporter.supervisor.ask(FindSubAgent(task.agent))
    if (named := answer.sub_agent) is None:
        raise ToolError(f"The sub-agent was not started: {answer.refusal}")
    for warning in named.warnings:
        parent.reporter.warn(warning)
    agents = _agents_in_common(parent.runtime.load, named.definition)
    return replace(
        narrowed_to(profile, named.definition.permission_mode),
        model=named.model or profile.model,
        agent=replace(named.definition, agents=agents),
        parent_agents=(*profile.parent_agents, profile.agent),
    )


def _load_sub_agent(
    parent: AgentRuntime, profile: Profile, task: Delegation, input_id: str, depth: int
) -> AgentRuntime:
    """It has its parent's workspace and rules, and only a briefing."""
    workspace_prompt = as_seen_by(profile.agent, parent.workspace_prompt)
    note = compose_note(workspace_prompt, profile.settings, is_sub_agent=True)
    context = Context(kept=[UserMessage(input_id, 0, (Text(note), Text(_SUB_AGENT), Text(task.prompt)))])
    config = replace(parent.config, profile=profile, env=dict(parent.tool_context.env))
    load = LoadHarness(config, workspace_prompt, context, dict(parent.load.tool_lists))
    return load_agent(load, parent.supervisor, parent.tool_context.processes, parent.meter, depth=depth)


async def _run_sub_agent(task: Delegation, depth: int) -> str:
    call, parent = current_call.get()
    reporter = NestedReporter(parent.reporter, call.id)
    runtime = _load_sub_agent(
        parent.runtime, await _profile_for(task, parent), task, reporter.input_id, depth
    )
    try:
        ending = await run_agent(AgentRun(runtime, reporter, parent.budget, parent.hooks, stored=False))
    except HotbedError as error:
        if error.type == "refused" and parent.task and not parent.refusal:
            parent.withdraw(error)  # or the parent would try the same in another way
            parent.task.cancel()
        raise ToolError(f"The sub-agent failed, perhaps after changing things: {error.message}") from None
    finally:
        parent.runtime.shell.jobs.may_have_jobs |= runtime.shell.jobs.may_have_jobs
        runtime.close()
    if ending.limit:
        raise ToolError(
            f"{ending.text}\n(The sub-agent stopped at {ending.limit}, so its job is unfinished.)"
        )
    return ending.text
