"""Where Hotbed keeps its files. On the CLI's quick path, so it imports next to nothing."""

import os

EXIT_ALREADY_RUNNING = 3  # of a daemon that finds the home locked


class Home:
    def __init__(self, state: str, config: str) -> None:
        self.state = state
        self.config = config
        self.socket = os.path.join(state, "hotbed.sock")
        self.lock = os.path.join(state, "hotbed.lock")
        self.database = os.path.join(state, "hotbed.db")
        self.search_index = os.path.join(state, "search.db")
        self.feed = os.path.join(state, "feed.db")
        self.tombstones = os.path.join(state, "tombstones")
        self.sessions = os.path.join(state, "sessions")
        self.log = os.path.join(state, "logs", "hotbed.log")
        self.spill = os.path.join(state, "spill")
        self.package_caches = os.path.join(state, "package-caches")
        self.checkpoints = os.path.join(state, "checkpoints")
        self.worktrees = os.path.join(state, "worktrees")
        self.batches = os.path.join(state, "batches")
        self.jobs = os.path.join(state, "jobs")
        self.webhooks = os.path.join(state, "webhooks.json")
        self.memory = os.path.join(state, "memory")
        self.processes = os.path.join(state, "processes")
        self.sidecar_socket = os.path.join(state, "sidecar.sock")
        self.network_socket = os.path.join(state, "network.sock")
        self.catalogues = os.path.join(state, "catalogues")
        self.refusals = os.path.join(state, "refusals")
        self.mcp = os.path.join(state, "mcp")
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
