"""Opens a sandbox with the mechanism that this system has."""

import sys

from hotbed.sandbox.linux import LinuxSandbox
from hotbed.sandbox.private_temp import make_folder
from hotbed.sandbox.rules import Access
from hotbed.sandbox.sandbox import Sandbox, StartProcess
from hotbed.sandbox.seatbelt import SeatbeltSandbox
from hotbed.sandbox.spec import NoSandbox, SandboxSpec, prepare_folders, rules_for


async def open_sandbox(spec: SandboxSpec, start: StartProcess) -> Sandbox:
    """Raises NoSandbox. Only trying tells: containers and AppArmor refuse namespaces, and Seatbelt cannot nest."""
    try:
        prepare_folders(spec)
        rules = rules_for(spec)
        temp_folder = "" if spec.temp else make_folder()
        if temp_folder:
            rules.entries[temp_folder] = Access.UNPROTECTED
        sandbox = (SeatbeltSandbox if sys.platform == "darwin" else LinuxSandbox)(spec, rules, temp_folder)
        try:
            await sandbox.open(start)
        except BaseException:
            sandbox.close()
            raise
    except OSError as error:
        raise NoSandbox(f"setting it up failed: {error}") from error
    return sandbox
