"""What the daemon sets up before it imports the rest of itself, so that the fork server loads meanwhile."""

import sys

from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from hotbed.settings.home import Home
from supervisor.lifecycle.notify import Notifier
from supervisor.lifecycle.sockets import Sockets
from supervisor.processes.children import Children
from supervisor.processes.registry import ProcessRegistry
from supervisor.profiles.environment import Environments
from supervisor.runners.forking import ForkServer


class Startup:
    def __init__(
        self, home: Home, settings: DaemonSettings, usual: TurnSettings, *, auto_started: bool
    ) -> None:
        # First: they take systemd's variables out of the environment that children get.
        self.notifier = Notifier(heeded=not auto_started)
        self.notifier.empty_store()
        self.sockets = Sockets(home, settings.listen)
        self.environments = Environments(auto_started=auto_started)
        self.children = Children(ProcessRegistry(home.processes), self.environments.for_children(home))
        self.children.registry.open()
        self.fork_server = ForkServer(self.children)
        if sys.platform == "linux" and any(
            arm.fork_server for arm in Experiment(settings).arms(usual).values() or [usual]
        ):
            self.fork_server.start()
