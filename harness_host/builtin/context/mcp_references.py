"""What a person's text names of an MCP server's, made fit for the conversation."""

from harness_host.model.images import fitted_content
from harness_host.reporter import Reporter
from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.mcp.toolset import McpTools
from harness_host.tools.output import OutputBudget
from hotbed.errors import HotbedError
from hotbed.protocol.records import Content, Image, Text, text_of


async def referenced(
    mcp: McpTools, prompt: Content, context: ToolContext, window: int, reporter: Reporter
) -> Content:
    """Within the limits of tool results. Raises HotbedError for a server's prompt that cannot be had."""
    text = text_of(prompt)
    if not mcp.may_be_referenced(text):
        return ()
    try:
        found = await mcp.referenced(text, reporter)
    except ToolError as error:
        raise HotbedError("mcp_failed", context.redact(str(error))) from None
    budget = OutputBudget(context, window)
    fitted: list[Text | Image] = []
    for content in found:
        redacted = (
            Text(context.redact(block.text)) if isinstance(block, Text) else block for block in content
        )
        fitted += budget.fit(fitted_content(tuple(redacted), reporter.warn))
    return tuple(fitted)
