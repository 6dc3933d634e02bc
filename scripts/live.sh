#!/bin/sh
# Runs tests/live against a real model server on loopback. Further arguments go to pytest.
# The server gets a virtualenv of its own, since PyTorch has no place in the project's.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-.venv/bin/python}
model=HuggingFaceTB/SmolLM2-135M-Instruct
requirements="torch==2.13.0 transformers[serving]==5.27.1"
venv=.venv-live
log=$venv/server.log

if [ "$(cat $venv/installed 2>/dev/null)" != "$requirements" ]; then
    echo "Installing $requirements into $venv" >&2
    "$python" -m venv $venv
    echo "$requirements" | xargs $venv/bin/python -m pip install --quiet
    echo "$requirements" >$venv/installed
fi

port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
$venv/bin/transformers serve $model --host 127.0.0.1 --port "$port" >$log 2>&1 &
server=$!
trap 'kill $server 2>/dev/null && wait $server 2>/dev/null || true' EXIT
trap 'exit 130' INT TERM

echo "Waiting for $model. The first run downloads it; the server's log is $log" >&2
until "$python" -c "import socket; socket.create_connection(('127.0.0.1', $port))" 2>/dev/null; do
    if ! kill -0 $server 2>/dev/null; then
        tail -n 20 $log >&2
        exit 1
    fi
    sleep 1
done

LIVE_MODEL=$model LIVE_BASE_URL=http://127.0.0.1:$port/v1 "$python" -m pytest -m live tests/live "$@"
