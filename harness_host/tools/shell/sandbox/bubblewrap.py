"""A policy as bubblewrap's command line. See bwrap(1)."""

from harness_host.tools.shell.sandbox.policy import Access, Policy

_BIND = {Access.READ: "--ro-bind", Access.WRITE: "--dev-bind"}


def wrapper(program: str, policy: Policy) -> list[str]:
    # The user namespace closes other processes' /proc entries and memory. A pid namespace would also end
    # a command's background processes with its shell, and hide them from the next command.
    argv = [program, "--unshare-user", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev"]
    for path, access in policy.layers():
        argv += ["--tmpfs", path] if access is Access.NONE else [_BIND[access], path, path]
    for path in policy.hidden():
        argv += ["--remount-ro", path]
    return [*argv, "--"]
