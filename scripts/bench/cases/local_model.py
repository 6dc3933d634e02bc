"""A session's first turn on a real local server, which has the model loaded and nothing in its cache."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path

from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.rig import Rig, started
from scripts.bench.scoreboard import Line, better, figure
from tests.live import servers

_MODEL = "smollm"  # SmolLM2-135M, on one thread
_WINDOW = str(servers.TRAINED_WINDOW)
_STOPS = ("e ", "s ", "t ")  # so small a model would go on for minutes
# From the first key to Enter: twenty words at forty a minute, or a short prompt and some thought. The prompt that
# is sent is the benchmark's usual short one, and each further word would add to both sides' time.
_TYPING_S = 30


def on_ollama(rig: Rig) -> Iterator[Line]:
    servers.install(["ollama"])

    def hotbed(url: str) -> Daemon:
        return rig.hotbed(HB_MODEL=f"ollama/{_MODEL}", OLLAMA_HOST=url, HB_CONTEXT_WINDOW="0")

    yield from _first_turn(rig, "Ollama", _ollama, hotbed)


def on_llama_server(rig: Rig) -> Iterator[Line]:
    servers.install(["llama-server"])

    def hotbed(url: str) -> Daemon:
        return rig.hotbed(HB_MODEL=f"openai/{_MODEL}", OPENAI_BASE_URL=f"{url}/v1", HB_CONTEXT_WINDOW="0")

    weights = rig.folder() / "quantised.gguf"
    quantise = servers.program("llama-server").with_name("llama-quantize")
    subprocess.run([quantise, _weights(), weights, "Q8_0"], check=True, capture_output=True)
    options = ["--model", str(weights), "--ctx-size", _WINDOW]
    if not servers.OWN_LLAMA_SERVER:  # without AVX, 16-bit floats are slow
        options += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
    options += ["--temp", "50", "--top-p", "1", "--min-p", "0", "--seed", "1"]  # or it repeats one token
    options += [word for stop in _STOPS for word in ("--reverse-prompt", stop)]
    yield from _first_turn(rig, "llama-server", lambda folder: servers.llama_server(folder, *options), hotbed)


def _first_turn(
    rig: Rig,
    name: str,
    serve: Callable[[Path], AbstractContextManager[servers.Server]],
    hotbed_at: Callable[[str], Daemon],
) -> Iterator[Line]:
    """One turn for each side, on a server of its own, since a turn takes seconds."""
    with serve(rig.folder()) as server:
        _load_model(server)
        hotbed = started(hotbed_at(server.url))
        hotbed.new_session()
        hinted_at = time.time()
        hotbed.type_for(_TYPING_S)
        ours = hotbed.turn().first_text_ms
    with serve(rig.folder()) as server:
        _load_model(server)
        pi = started(rig.pi(server.url, model=_MODEL))
        time.sleep(1)  # it sends nothing while its user types
        theirs = pi.turn().first_text_ms
    yield better(f"{name}: first turn, {_TYPING_S} s to type", ours, "pi", theirs, times=10)
    hotbed.stop()
    outcomes = [field for field in hotbed.ttft_lines()[-1].split() if field.startswith("prefill")]
    require(outcomes, "Hotbed did not take the server for a free one")
    prefill_ms = (_prefill_ended_at(hotbed) - hinted_at) * 1000
    yield f"the prefill took {figure(prefill_ms)}, and a quicker typist waits for the rest: {' '.join(outcomes)}"


def _prefill_ended_at(hotbed: Daemon) -> float:
    lines = Path(hotbed.home.log).read_text().splitlines()
    events = (json.loads(line) for line in lines if line.startswith("{"))
    ends = [event["timestamp"] for event in events if event["event"] == "prefill"]
    require(ends, "Hotbed sent no prefill")
    return datetime.fromisoformat(ends[0]).timestamp()


@contextmanager
def _ollama(folder: Path) -> Iterator[servers.Server]:
    """With a store of its own, in which the model has the stop sequences."""
    store = shutil.copytree(
        servers.FOLDER / "models", folder / "models", ignore=shutil.ignore_patterns("blobs")
    )
    shutil.copytree(servers.FOLDER / "models" / "blobs", store / "blobs", copy_function=os.link)
    with servers.ollama(folder, OLLAMA_MODELS=str(store), OLLAMA_CONTEXT_LENGTH=_WINDOW) as server:
        changed = {"model": _MODEL, "from": _MODEL, "parameters": {"stop": _STOPS}, "stream": False}
        server.call("/api/create", changed)
        yield server


def _load_model(server: servers.Server) -> None:
    message = {"role": "user", "content": "Hello."}
    server.call("/v1/chat/completions", {"model": _MODEL, "messages": [message], "max_tokens": 1})


def _weights() -> str:
    """The GGUF file that Ollama made."""
    store = servers.FOLDER / "models"
    manifest = json.loads((store / "manifests/registry.ollama.ai/library" / _MODEL / "latest").read_text())
    digest = next(layer["digest"] for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
    return str(store / "blobs" / digest.replace(":", "-"))
