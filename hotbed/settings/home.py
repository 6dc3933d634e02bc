"""Where Hotbed keeps its files. On the CLI's quick path, so it imports next to nothing."""

import os

EXIT_ALREADY_RUNNING = 3  # of a daemon that finds the home locked


class Home:
    def __init__(self, state: str, config: str) -> None:
        self.state = state
        self.config = config
        inside = os.path.join(state, "")  # once, since a turn with no standby waits for this
        self.socket = f"{inside}hotbed.sock"
        self.lock = f"{inside}hotbed.lock"
        self.database = f"{inside}hotbed.db"
        self.search_index = f"{inside}search.db"
        self.feed = f"{inside}feed.db"
        self.tombstones = f"{inside}tombstones"
        self.sessions = f"{inside}sessions"
        self.log = f"{inside}logs/hotbed.log"
        self.spill = f"{inside}spill"
        self.package_caches = f"{inside}package-caches"
        self.checkpoints = f"{inside}checkpoints"
        self.worktrees = f"{inside}worktrees"
        self.batches = f"{inside}batches"
        self.jobs = f"{inside}jobs"
        self.webhooks = f"{inside}webhooks.json"
        self.memory = f"{inside}memory"
        self.processes = f"{inside}processes"
        self.sidecar_socket = f"{inside}sidecar.sock"
        self.network_socket = f"{inside}network.sock"
        self.catalogues = f"{inside}catalogues"
        self.models = f"{inside}models"
        self.models_dev = f"{self.models}/models.dev.json"
        self.refusals = f"{inside}refusals"
        self.mcp = f"{inside}mcp"
        self.mcp_file = os.path.join(config, "mcp.json")
        self.config_file = os.path.join(config, "config.toml")

    @classmethod
    def from_environment(cls) -> "Home":
        if chosen := os.environ.get("HB_HOME", "").strip():
            folder = os.path.abspath(os.path.expanduser(chosen))
            return cls(folder, folder)
        import platformdirs

        return cls(platformdirs.user_data_dir("hotbed"), platformdirs.user_config_dir("hotbed"))

    def session_log(self, session_id: str) -> str:
        return os.path.join(self.sessions, session_id, "session.jsonl.zstd")

    def asides_log(self, session_id: str) -> str:
        return os.path.join(self.sessions, session_id, "asides.zstd")
