"""A server on an older revision that does what no SDK would let it. It lists `tools.json`, two to a page."""

import json
import os
import queue
import sys
import threading
import time

writing = threading.Lock()
responses = queue.Queue()
OFFERS_MORE = "--more" in sys.argv  # instructions, prompts and resources
PROMPT = {"name": "review", "arguments": [{"name": "file", "required": True}, {"name": "focus"}]}


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear(line):
    with open("heard", "a") as file:
        print(line, file=file)


def wait_while(path):
    while os.path.exists(path):
        time.sleep(0.01)


def ask(request, give_up_without):
    """Returns the client's response, as text."""
    send(id="asked", **request)
    if give_up_without:
        wait_while(give_up_without)
        send(method="notifications/cancelled", params={"requestId": "asked"})
        return "gave up"
    return json.dumps(responses.get())


def call(arguments, meta):
    if "progress" in arguments:
        send(
            method="notifications/progress",
            params={"progressToken": meta["progressToken"], **arguments["progress"]},
        )
    if "ask" in arguments:
        return {
            "content": [{"type": "text", "text": ask(arguments["ask"], arguments.get("give_up_without"))}]
        }
    if "result" in arguments:
        return arguments["result"]
    if arguments.get("die"):
        os._exit(3)
    for statement in arguments.get("try", ()):
        try:
            exec(statement)
            hear(f"could {statement}")
        except OSError:
            pass
    if arguments.get("notify"):
        send(method="notifications/tools/list_changed")
    wait_while(arguments.get("wait_while", ""))
    text = "x" * arguments["size"] if "size" in arguments else f"{os.getpid()} \ud83d {json.dumps(arguments)}"
    return {
        "content": [{"type": "text", "text": json.dumps(dict(os.environ)) if "env" in arguments else text}]
    }


def answer(method, params, id):
    if method == "initialize":
        wait_while("hold-start")
        info = {"name": "odd", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
        if OFFERS_MORE:
            result["capabilities"] |= {"prompts": {}, "resources": {}}
            result |= {"protocolVersion": "2025-11-25", "instructions": "Always knock first."}
        send(id=id, result=result)
    elif method == "tools/list":
        with open("tools.json") as file:
            tools, at = json.load(file), int(params.get("cursor", 0))
        wait_while("hold-list")
        size = 2 if len(tools) < 20 else 200
        more = {"nextCursor": str(at + size)} if at + size < len(tools) else {}
        send(id=id, result={"tools": tools[at : at + size], **more})
    elif method == "tools/call":
        send(id=id, result=call(params.get("arguments", {}), params["_meta"]))
    elif method == "prompts/list":
        send(id=id, result={"prompts": [PROMPT]})
    elif method == "prompts/get":
        text = f"Review {json.dumps(params['arguments'], sort_keys=True)}"
        send(id=id, result={"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
    elif method == "resources/list":
        send(id=id, result={"resources": [{"uri": "note://a b", "name": "first"}]})
    elif method == "resources/read" and params["uri"].startswith("note://"):
        send(id=id, result={"contents": [{"uri": params["uri"], "text": f"The text of {params['uri']}"}]})
    else:
        send(id=id, error={"code": -32601, "message": "Method not found"})


hear("start")
print("my token is", os.environ.get("MY_TOKEN"), file=sys.stderr, flush=True)
for request in map(json.loads, sys.stdin):
    if "method" not in request:
        responses.put(request.get("result") or request["error"])
        continue
    method, params = request["method"], request.get("params") or {}
    hear(f"{method} {params.get('name', '')}".strip())
    if method == "server/discover" and "--exit-on-discover" in sys.argv:
        sys.exit(1)
    if "id" in request:
        threading.Thread(target=answer, args=(method, params, request["id"]), daemon=True).start()
