#!/bin/sh
# Runs tests/live against real counterparts: all of them, or those that are named.
# PYTEST_ADDOPTS passes options to pytest.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-.venv/bin/python}
known="feed-under-crashes prometheus typescript acpx zed ollama llama-server litellm early-upload opencode harnesses ordinary-work restarts systemd"
known="$known terminal mcp-conformance mcp-everything mcp-playwright mcp-git temporal"

# With only loopback, where the system allows that, so that a server contacts nothing else.
offline() {
    for options in --net "--net --map-root-user"; do
        # shellcheck disable=SC2086
        if unshare $options ip link set lo up 2>/dev/null; then
            unshare $options sh -c 'ip link set lo up && exec "$@"' sh "$@"
            return
        fi
    done
    echo "No network namespace can be made here, so the server keeps its access to the network." >&2
    "$@"
}

run() {
    case $1 in
    ollama | llama-server)
        "$python" -m tests.live.servers "$1" &&
            offline "$python" -m pytest -q -m live tests/live -k "test_$(echo "$1" | tr - _)"
        ;;
    litellm)
        "$python" -m tests.live.gateways litellm && offline "$python" -m pytest -q -m live tests/live/test_litellm.py
        ;;
    early-upload)
        "$python" -m tests.live.servers llama-server && "$python" -m tests.live.gateways &&
            offline "$python" -m pytest -q -m live tests/live/test_early_upload.py
        ;;
    harnesses)
        "$python" -m tests.live.test_harnesses && offline "$python" -m pytest -q -m live tests/live/test_harnesses.py
        ;;
    acpx | zed)
        "$python" -m "tests.live.test_$1" && offline "$python" -m pytest -q -m live "tests/live/test_$1.py"
        ;;
    mcp-conformance | mcp-everything | mcp-playwright | mcp-git)
        "$python" -m tests.live.mcp_servers "$1" &&
            offline "$python" -m pytest -q -m live tests/live/test_mcp_*.py -k "$(echo "$1" | tr - _)"
        ;;
    prometheus | typescript)
        "$python" -m "tests.live.test_$1" && offline "$python" -m pytest -q -m live "tests/live/test_$1.py"
        ;;
    temporal)
        "$python" -m tests.live.temporal && offline "$python" -m pytest -q -m live tests/live/test_temporal.py
        ;;
    feed-under-crashes) "$python" -m pytest -q -m live tests/live/test_feed_under_crashes.py ;;
    ordinary-work) "$python" -m pytest -q -m live tests/live/test_ordinary_work.py ;;
    restarts) "$python" -m pytest -q -m live tests/live/test_restarts.py ;;
    systemd)
        "$python" -m tests.live.container && offline "$python" -m pytest -q -m live tests/live/test_systemd.py
        ;;
    terminal)
        "$python" -m tests.live.test_terminal &&
            offline env PATH="$PATH:$PWD/.live/tmux/bin" "$python" -m pytest -q -m live tests/live/test_terminal.py
        ;;
    opencode) "$python" -m pytest -q -m live tests/live/test_opencode.py ;;
    *)
        echo "There is no counterpart '$1'. Choose from: $known." >&2
        return 2
        ;;
    esac
}

status=0
for name in ${*:-$known}; do
    run "$name" || status=$?
done
exit $status
