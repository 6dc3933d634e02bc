"""Real model servers from conda-forge, with a small model, all kept in `.live/`.

`python -m tests.live.servers NAME...` downloads what those servers need. Nothing else here uses the network.
"""

import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.support.daemon import eventually

FOLDER = Path(__file__).resolve().parents[2] / ".live"
TEMPLATES = Path(__file__).parent / "templates"
PACKAGES = {
    "ollama": "ollama=0.24.*=cpu*",
    "llama-server": "llama.cpp=9222=cpu*",
    "temporal": "temporalio-cli",
    "tmux": "tmux",
    "nginx": "nginx=1.31.1",
    "zed": "zed=0.226.4",
}
# To run in place of conda-forge's, which is built without AVX.
OWN_LLAMA_SERVER = os.environ.get("LLAMA_SERVER")
SOURCE = "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main"
FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "model.safetensors",
)
TRAINED_WINDOW = 8192
# One layer of the model writes nonsense, but has the real tokeniser and reads a full window in a second.
# It picks evenly among likely tokens, or it would repeat one, and the stop sequences end its replies soon.
ONE_LAYER = """FROM {folder}
PARAMETER temperature 50
PARAMETER top_k 200
PARAMETER top_p 1
PARAMETER stop "e "
PARAMETER stop "s "
PARAMETER stop "t "
"""
WHOLE = "FROM {folder}\nPARAMETER temperature 0\n"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    return FOLDER / name / "bin" / name


class Server:
    def __init__(self, port, log):
        self.url, self._log = f"http://127.0.0.1:{port}", log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def call(self, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        with _direct.open(self.url + path, content) as response:
            return json.load(response)

    def answers(self, path):
        with contextlib.suppress(OSError):
            return self.call(path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, env, server, log, health):
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            eventually(lambda: process.poll() is not None or server.answers(health), 120)
            assert process.poll() is None, server.log
            yield server
        finally:
            process.terminate()


def _ollama_env(folder, port):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(FOLDER / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_DEBUG": "1",  # which logs every cut
    }


def ollama(folder, **settings):
    port, log = free_port(), folder / "ollama.log"
    env = _ollama_env(folder, port) | settings
    return running([program("ollama"), "serve"], env, Server(port, log), log, "/api/version")


def llama_server(folder, *arguments):
    port, log = free_port(), folder / "llama-server.log"
    command = [
        OWN_LLAMA_SERVER or program("llama-server"),
        "--model",
        FOLDER / "one-layer.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--threads", "1", "--jinja", "--chat-template-file", TEMPLATES / "chatml.jinja", *arguments]
    return running(command, {"HOME": str(folder)}, Server(port, log), log, "/health")


def install_package(name):
    if not program(name).exists():
        if not shutil.which("micromamba"):
            sys.exit(
                f"Installing {name} needs micromamba, which is not on PATH. See https://mamba.readthedocs.io."
            )
        print(f"Installing {PACKAGES[name]} into {FOLDER / name}", file=sys.stderr)
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "--prefix", FOLDER / name, PACKAGES[name]], check=True)


def install(names):
    for name in dict.fromkeys(["ollama", *names]):  # Ollama converts the model for both
        install_package(name)
    if not (FOLDER / "one-layer.gguf").exists():
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            _create_models(Path(scratch))


def _create_models(scratch):
    whole, one_layer = scratch / "whole", scratch / "one-layer"
    print(f"Downloading {SOURCE}", file=sys.stderr)
    whole.mkdir()
    for name in FILES:
        urllib.request.urlretrieve(f"{SOURCE}/{name}", whole / name)
    _copy_first_layer(whole, one_layer)
    with_tools = f'TEMPLATE """{(TEMPLATES / "chatml.gotmpl").read_text()}"""\n'
    modelfiles = {  # the newest comes last
        "smollm": WHOLE.format(folder=whole) + with_tools,
        "own-window": ONE_LAYER.format(folder=one_layer) + with_tools + "PARAMETER num_ctx 7000\n",
        "one-layer": ONE_LAYER.format(folder=one_layer) + with_tools,
        "no-tools": ONE_LAYER.format(folder=one_layer) + 'TEMPLATE "{{ .Prompt }}"\n',
    }
    with ollama(scratch) as server:
        env = {"HOME": str(scratch), "OLLAMA_HOST": server.url}
        for name, text in modelfiles.items():
            (scratch / "Modelfile").write_text(f"{text}PARAMETER num_thread 1\n")
            subprocess.run(
                [program("ollama"), "create", name], cwd=scratch, env=env, check=True, capture_output=True
            )
        modelfile = server.call("/api/show", {"model": "one-layer"})["modelfile"]
    blob = next(line.removeprefix("FROM ") for line in modelfile.splitlines() if line.startswith("FROM "))
    os.link(blob, FOLDER / "one-layer.gguf")


def _copy_first_layer(source, target):
    """A safetensors file is the size of its header, that header in JSON, and the tensors' bytes."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((source / "config.json").read_text())
    (target / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    header, data = {}, bytearray()
    with (source / "model.safetensors").open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        for name, tensor in json.loads(file.read(size)).items():
            if name != "__metadata__" and (".layers." not in name or ".layers.0." in name):
                start, end = tensor["data_offsets"]
                header[name] = tensor | {"data_offsets": [len(data), len(data) + end - start]}
                file.seek(8 + size + start)
                data += file.read(end - start)
    encoded = json.dumps(header).encode()
    (target / "model.safetensors").write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)


if __name__ == "__main__":
    install(sys.argv[1:])
