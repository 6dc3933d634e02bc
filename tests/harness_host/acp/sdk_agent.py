"""A small ACP agent on the official SDK. The last block of a prompt is a command for it.

It keeps its sessions in $AGENT_STORE. Its argument says how it takes one up again: resume, load or never.
"""

import asyncio
import contextlib
import json
import os
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

STORE = Path(os.environ["AGENT_STORE"])
RESUMES = sys.argv[1]


def block(text):
    return schema.TextContentBlock(text=text)


def message(text):
    return schema.AgentMessageChunk(content=block(text))


class Agent:
    def on_connect(self, client):
        self.client, self.cancelled, self.chosen = client, asyncio.Event(), {}

    async def initialize(self, protocol_version, **_):
        resume = schema.SessionResumeCapabilities() if RESUMES == "resume" else None
        capabilities = schema.AgentCapabilities(
            load_session=RESUMES == "load",
            session_capabilities=schema.SessionCapabilities(resume=resume),
            prompt_capabilities=schema.PromptCapabilities(image=True),
        )
        return acp.InitializeResponse(protocol_version=protocol_version, agent_capabilities=capabilities)

    async def new_session(self, cwd, **_):
        session_id = uuid.uuid4().hex
        (STORE / session_id).write_text("[]")
        return acp.NewSessionResponse(session_id=session_id)

    async def resume_session(self, session_id, **_):
        self.heard(session_id)
        return schema.ResumeSessionResponse()

    async def load_session(self, session_id, **_):
        for text in self.heard(session_id):
            await self.client.session_update(session_id, message(f"replayed {text}"))

    async def set_session_mode(self, session_id, mode_id, **_):
        self.chosen["mode"] = mode_id

    async def set_config_option(self, config_id, session_id, value, **_):
        self.chosen[config_id] = value
        return schema.SetSessionConfigOptionResponse(config_options=[])

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    def heard(self, session_id):
        if not (STORE / session_id).exists():
            raise acp.RequestError.resource_not_found(session_id)
        return json.loads((STORE / session_id).read_text())

    async def prompt(self, session_id, prompt, **_):
        self.session_id = session_id
        texts = [part.text if part.type == "text" else part.mime_type for part in prompt]
        (STORE / session_id).write_text(json.dumps(self.heard(session_id) + texts))
        command, _, argument = [part.text for part in prompt if part.type == "text"][-1].partition(" ")
        reason = await getattr(self, f"do_{command}", self.do_recall)(argument)
        return acp.PromptResponse(stop_reason=reason or "end_turn")

    async def update(self, update):
        await self.client.session_update(self.session_id, update)

    async def say(self, text):
        await self.update(message(text))

    async def do_recall(self, _):
        await self.say(json.dumps({"heard": self.heard(self.session_id), "chosen": self.chosen}))

    async def do_work(self, _):
        await self.update(schema.AgentThoughtChunk(content=block("Hm.")))
        await self.say("Looking.")
        await self.update(
            schema.ToolCallStart(tool_call_id="c1", title="Run it", kind="execute", status="pending")
        )
        await self.update(
            schema.ToolCallProgress(tool_call_id="c1", status="in_progress", raw_input={"command": "env"})
        )
        keys = [os.environ.get(name, "unset") for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "COLOUR")]
        output = schema.ContentToolCallContent(content=block(" ".join(keys)))
        await self.update(schema.ToolCallProgress(tool_call_id="c1", status="completed", content=[output]))
        for piece in (f"In {os.getcwd()} with {keys[0][:9]}", keys[0][9:], "é" * 2**20):
            await self.say(piece)
        usage = schema.Usage(total_tokens=130, input_tokens=100, output_tokens=30, cached_read_tokens=80)
        await self.update(schema.SessionUpdateTokenUsage(usage=usage))
        entry = schema.PlanEntry(content=f"Use {keys[0]}", priority="high", status="pending")
        await self.update(schema.AgentPlanUpdate(entries=[entry]))
        await self.update(schema.UsageUpdate(used=130, size=1000))
        print("a complaint about", keys[0], file=sys.stderr)

    async def do_spend(self, totals):
        """Reports each running total of its session."""
        for total in totals.split():
            cost = schema.Cost(amount=float(total), currency="USD")
            await self.update(schema.UsageUpdate(used=130, size=1000, cost=cost))

    async def do_ask(self, argument):
        kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
        options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
        for number, (kind, path) in enumerate(json.loads(argument)):
            where = [schema.ToolCallLocation(path=path)] if path else None
            call = schema.ToolCallUpdate(tool_call_id=f"c{number}", title=kind, kind=kind, locations=where)
            answer = await self.client.request_permission(self.session_id, call, options)
            choice = getattr(answer.outcome, "option_id", "cancelled")
            status = "completed" if choice.startswith("allow") else "failed"
            await self.update(schema.ToolCallProgress(tool_call_id=call.tool_call_id, status=status))
            await self.say(f"{choice} ")

    async def do_write(self, folder):
        def write(name):
            with contextlib.suppress(OSError):
                Path(folder, name).touch()

        write("before")
        options = [schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")]
        call = schema.ToolCallUpdate(tool_call_id="c1", title="Write", kind="execute")
        await self.client.request_permission(self.session_id, call, options)
        write("approved")
        await self.update(schema.ToolCallProgress(tool_call_id="c1", status="completed"))
        # The answer to this shows that Hotbed has seen the call end.
        await self.client.request_permission(
            self.session_id, schema.ToolCallUpdate(tool_call_id="c2", kind="think"), options
        )
        write("after")
        await self.say(os.environ.get("GITHUB_TOKEN", "no token"))

    async def do_scribble(self, path):
        await self.do_ask('[["think", null]]')
        Path(path).write_text("scribbled")

    async def do_wait(self, _):
        await self.update(
            schema.ToolCallStart(tool_call_id="c1", title="Wait", kind="execute", status="in_progress")
        )
        printed = {"terminal_output_delta": {"data": f"with {os.environ.get('OPENAI_API_KEY')}\n"}}
        await self.update(schema.ToolCallProgress(tool_call_id="c1", field_meta=printed))
        await self.cancelled.wait()
        await self.say("Stopping.")
        return "cancelled"

    async def do_die(self, _):
        await self.say("Going.")
        print("out of cheese", file=sys.stderr, flush=True)
        os._exit(3)

    async def do_login(self, _):
        raise acp.RequestError.auth_required()


asyncio.run(acp.run_agent(Agent()))
