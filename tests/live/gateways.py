"""Real gateways to put in front of the scripted model: nginx from conda-forge, and LiteLLM's proxy from PyPI.

`python -m tests.live.gateways` installs them into `.live/`, or with the argument `litellm` only that.
"""

import json
import os
import subprocess
import sys

from tests.live.servers import FOLDER, Server, free_port, install_package, program, running

LITELLM = "litellm[proxy]==1.108.22"
_NGINX = """
daemon off;
master_process off;
user root;  # only root heeds this, and the default user may not exist
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {
        listen 127.0.0.1:%d;
        location = /health { return 200 true; }
        location / { proxy_pass %s; proxy_buffering off; %s }
    }
}
"""


def nginx(folder, upstream, directives=""):
    port, log = free_port(), folder / "nginx.log"
    (folder / "nginx.conf").write_text(_NGINX % (port, upstream, directives))
    command = [program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    return running(command, {}, Server(port, log), log, "/health")


def litellm(folder, upstream, key, routes=None):
    """`routes` has LiteLLM's parameters for each model's name."""
    port, log = free_port(), folder / "litellm.log"
    route = {"model": "openai/scripted", "api_base": f"{upstream}/v1", "api_key": "unused"}
    routes = routes or {"scripted": route}
    config = {"model_list": [{"model_name": name, "litellm_params": each} for name, each in routes.items()]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [
        program("litellm"),
        "--config",
        folder / "litellm.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MASTER_KEY": key,
    }
    return running(command, env, Server(port, log), log, "/health/liveliness")


def install_litellm():
    if not program("litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / "litellm"], check=True)
        subprocess.run([FOLDER / "litellm" / "bin" / "pip", "install", "--quiet", LITELLM], check=True)


if __name__ == "__main__":
    if sys.argv[1:] != ["litellm"]:
        install_package("nginx")
    install_litellm()
