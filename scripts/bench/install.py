"""Puts the peers and other commits into `.bench/`, and Hotbed into the state that an install would leave it in."""

import compileall
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click

CHECKOUT = Path(__file__).resolve().parents[2]
BENCH = CHECKOUT / ".bench"
PI_PACKAGE = "@earendil-works/pi-coding-agent"
PI_VERSION = "1.11.0"
CODEX_VERSION = "0.177.4"
OPENCODE_VERSION = "1.19.5"
ACPX_VERSION = "0.19.1"
CLAUDE_SDK_VERSION = "0.2.205"
ADAPTER_VERSIONS = {
    "@agentclientprotocol/claude-agent-acp": "0.117.1",
    "@agentclientprotocol/codex-acp": "2.14.1",
    "pi-acp": "0.0.34",
}
_PLATFORM = f"{sys.platform}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"
_OLDEST_NODE = (22, 19)


class PiProgram(NamedTuple):
    node: Path
    script: Path


class Build(NamedTuple):
    """One installed Hotbed."""

    name: str
    source: Path
    python: Path
    program: Path


THIS_BUILD = Build("Hotbed", CHECKOUT, Path(sys.executable), Path(sysconfig.get_path("scripts"), "hotbed"))


def installed_commit(revision: str) -> Build:
    """In a virtualenv of its own, installed as `make` installs this checkout."""
    git = ["git", "-C", str(CHECKOUT)]
    lookup = [*git, "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}"]
    commit = subprocess.run(lookup, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise click.ClickException(f"{revision!r} is not a commit of this repository")
    folder = BENCH / f"hotbed-{commit}"
    source, venv, complete = folder / "source", folder / "venv", folder / "complete"
    build = Build(commit, source, venv / "bin" / "python", venv / "bin" / "hotbed")
    if not complete.exists():
        shutil.rmtree(folder, ignore_errors=True)
        source.mkdir(parents=True)
        archive = str(folder / "source.tar")
        pip = [str(build.python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        _install(
            f"Hotbed {commit}",
            [*git, "archive", "--output", archive, commit],
            ["tar", "-xf", archive, "-C", str(source)],
            [sys.executable, "-m", "venv", str(venv)],
            [*pip, "--constraint", str(source / "constraints.txt"), "--editable", f"{source}[dev]"],
        )
        compileall.compile_dir(source, quiet=2)
        complete.touch()
    return build


@cache
def installed_pi() -> PiProgram:
    return PiProgram(_node(), _npm_program("pi", PI_PACKAGE, PI_VERSION, ".bin/pi"))


@cache
def installed_fd() -> Path:
    """The program with which pi finds files."""
    own = BENCH / "fd" / "bin" / "fd"
    if not (found := shutil.which("fd") or shutil.which(own)):
        _from_conda_forge("fd", "fd-find", BENCH / "fd")
    return Path(found or own)


@cache
def installed_codex() -> Path:
    """The native program. Its launcher would add a Node process to its memory."""
    return _npm_program(
        "codex", "@openai/codex", CODEX_VERSION, f"@openai/codex-{_PLATFORM}/vendor/*/bin/codex"
    )


@cache
def installed_opencode() -> Path:
    return _npm_program("opencode", "opencode-ai", OPENCODE_VERSION, f"opencode-{_PLATFORM}/bin/opencode")


@cache
def installed_adapter(package: str) -> Path:
    """The ACP adapter in that npm package."""
    name = package.rpartition("/")[2]
    return _npm_program(name, package, ADAPTER_VERSIONS[package], f".bin/{name}")


def installed_node_command(package: str, version: str, program: str) -> list[str]:
    """That program of an npm package's, on a Node that is new enough."""
    script = _npm_program(package.rpartition("/")[2], package, version, f".bin/{program}")
    return [str(_node()), str(script)]


@cache
def installed_acpx() -> tuple[Path, Path]:
    """Node, and the script."""
    return _node(), _npm_program("acpx", "acpx", ACPX_VERSION, ".bin/acpx")


@cache
def installed_claude_sdk() -> Path:
    """The Python of a virtualenv that has the Claude Agent SDK, with the Claude Code that it bundles."""
    folder = BENCH / f"claude-agent-sdk-{CLAUDE_SDK_VERSION}"
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        _install(
            f"the Claude Agent SDK {CLAUDE_SDK_VERSION}",
            [sys.executable, "-m", "venv", str(folder)],
            [*pip, f"claude-agent-sdk=={CLAUDE_SDK_VERSION}"],
        )
        complete.touch()
    return python


def node_version(node: str | Path) -> tuple[int, ...]:
    printed = subprocess.check_output([node, "--version"], text=True)
    return tuple(int(number) for number in printed.lstrip("v").split(".")[:2])


def compile_bytecode() -> None:
    """pip does this on install. An editable install does not, and PYTHONDONTWRITEBYTECODE keeps it so."""
    packages = [marker.parent for marker in CHECKOUT.glob("*/__init__.py")]
    for folder in [*packages, Path(sysconfig.get_path("purelib"))]:
        compileall.compile_dir(folder, quiet=2)


def _npm_program(name: str, package: str, version: str, pattern: str) -> Path:
    folder = BENCH / f"{name}-{version}"
    if not any(folder.glob(f"node_modules/{pattern}")):
        path = os.pathsep.join([str(_node().parent), os.environ["PATH"]])
        options = ["--prefix", str(folder), "--no-audit", "--no-fund", "--ignore-scripts"]
        _install(f"{name} {version}", ["npm", "install", *options, f"{package}@{version}"], PATH=path)
    for program in folder.glob(f"node_modules/{pattern}"):
        return program
    raise click.ClickException(f"{package} {version} has no program for {_PLATFORM}")


def _node() -> Path:
    own = BENCH / "node" / "bin" / "node"
    for found in (shutil.which("node"), shutil.which(own)):
        if found and node_version(found) >= _OLDEST_NODE:
            return Path(found)
    oldest = ".".join(map(str, _OLDEST_NODE))
    _from_conda_forge(f"Node {oldest} or newer", f"nodejs>={oldest},<23", BENCH / "node")
    return own


def _from_conda_forge(what: str, package: str, prefix: Path) -> None:
    if not shutil.which("micromamba"):
        raise click.ClickException(f"pi needs {what}. Put that, or micromamba, on PATH.")
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "-c", "conda-forge"]
    _install(what, ["micromamba", "create", *options, package])


def _install(what: str, *commands: list[str], **variables: str) -> None:
    click.echo(f"Installing {what} into {BENCH}", err=True)
    try:
        for command in commands:
            subprocess.run(command, env=os.environ | variables, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise click.ClickException(f"could not install {what}: {error}") from error
