import subprocess
import sys

ONLY_FOR_SOME_FEATURES = {
    *("PIL", "genai_prices", "jsonschema_rs", "mcp", "opentelemetry", "prometheus_client", "prompt_toolkit"),
    *("pydantic", "temporalio", "tomlkit", "websockets", "hotbed.sandbox.opening"),
}


def test_the_daemon_starts_without_what_only_some_features_need():
    script = "import sys, supervisor.daemon; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert not ONLY_FOR_SOME_FEATURES & set(loaded.split())
