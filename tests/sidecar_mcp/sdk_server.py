"""A server on the Python SDK: on stdio, or on HTTP at a descriptor, behind OAuth or a fixed token."""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

server = MCPServer("sdk", log_level="ERROR")


@server.tool()
def add(a: int, context: Context, b: int | None = None) -> int | InputRequiredResult:
    """Asks for `b` if it is left out."""
    if b is None and not context.input_responses:
        form = {"type": "object", "properties": {"b": {"type": "integer", "default": 40}}}
        question = ElicitRequest(params=ElicitRequestFormParams(message="Add what?", requested_schema=form))
        return InputRequiredResult(input_requests={"b": question})
    return a + (context.input_responses["b"].content["b"] if b is None else b)


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await context.notify_tools_changed()
    return "grew"


async def gate(request, base):
    match request.url.path:
        case "/.well-known/oauth-protected-resource/mcp":
            return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
        case "/.well-known/oauth-authorization-server":
            ends = {
                f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")
            }
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return JSONResponse({"issuer": base, **ends, **supported})
        case "/registration":
            return JSONResponse(await request.json() | {"client_id": "hotbed"}, 201)
        case "/authorization":
            query = request.query_params
            return RedirectResponse(f"{query['redirect_uri']}?code=agreed&state={query['state']}")
        case "/token" if (await request.form())["code"] == "agreed":
            return JSONResponse({"access_token": "granted-0123456789", "token_type": "Bearer"})
    if request.headers.get("authorization") != "Bearer granted-0123456789":
        challenge = f'Bearer resource_metadata="{base}/.well-known/oauth-protected-resource/mcp"'
        return JSONResponse({}, 401, {"WWW-Authenticate": challenge})
    return None


def serve_http(listener):
    inner, base = server.streamable_http_app(), f"http://127.0.0.1:{listener.getsockname()[1]}"
    older = server.sse_app()

    async def app(scope, receive, send):
        response = await gate(Request(scope, receive), base) if scope["type"] == "http" else None
        over_sse = scope.get("path", "").startswith(("/sse", "/messages"))
        await (response or (older if over_sse else inner))(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if sys.argv[1:]:
    serve_http(socket.socket(fileno=int(sys.argv[1])))
else:
    server.run()
