"""Runs the agent until its answer matches the turn's `output_schema`."""

from harness_host.builtin.loop import Ending, run_agent
from harness_host.builtin.run import AgentRun
from harness_host.output_schema import OutputCheck
from hotbed.protocol.records import Text


async def run_until_valid(run: AgentRun, check: OutputCheck) -> Ending:
    """Raises HotbedError. Unless the ending is a limit, `check.output` has the answer."""
    conversation, endpoint = run.conversation, run.runtime.profile.model
    # Other servers hold the whole reply to the schema, so that the model could call no tool.
    if not run.runtime.tools or (endpoint and endpoint.takes_schema_beside_tools):
        conversation.hold_to(check.schema)
    while True:
        ending = await run_agent(run)
        if ending.limit or not (correction := check.correction_for(ending.text)):
            return ending
        run.tell((Text(correction),))
        conversation.hold_to(check.schema)
