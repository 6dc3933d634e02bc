"""Puts the peer into `.bench/`, and Hotbed into the state that an install would leave it in."""

import compileall
import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click

CHECKOUT = Path(__file__).resolve().parents[2]
BENCH = CHECKOUT / ".bench"
PI_PACKAGE = "@earendil-works/pi-coding-agent"
PI_VERSION = "1.11.0"
_OLDEST_NODE = (22, 19)


class PiProgram(NamedTuple):
    node: Path
    script: Path


@cache
def installed_pi() -> PiProgram:
    node, folder = _node(), BENCH / f"pi-{PI_VERSION}"
    script = folder / "node_modules" / ".bin" / "pi"
    if not script.exists():
        path = os.pathsep.join([str(node.parent), os.environ["PATH"]])
        options = ["--prefix", str(folder), "--no-audit", "--no-fund", "--ignore-scripts"]
        _install(f"pi {PI_VERSION}", ["npm", "install", *options, f"{PI_PACKAGE}@{PI_VERSION}"], PATH=path)
    return PiProgram(node, script)


def node_version(node: str | Path) -> tuple[int, ...]:
    printed = subprocess.check_output([node, "--version"], text=True)
    return tuple(int(number) for number in printed.lstrip("v").split(".")[:2])


def compile_bytecode() -> None:
    """pip does this on install. An editable install does not, and PYTHONDONTWRITEBYTECODE keeps it so."""
    packages = [marker.parent for marker in CHECKOUT.glob("*/__init__.py")]
    for folder in [*packages, Path(sysconfig.get_path("purelib"))]:
        compileall.compile_dir(folder, quiet=2)


def _node() -> Path:
    own = BENCH / "node" / "bin" / "node"
    for found in (shutil.which("node"), shutil.which(own)):
        if found and node_version(found) >= _OLDEST_NODE:
            return Path(found)
    oldest = ".".join(map(str, _OLDEST_NODE))
    if not shutil.which("micromamba"):
        raise click.ClickException(f"pi needs Node {oldest} or newer. Put that, or micromamba, on PATH.")
    options = [
        "--yes",
        "--quiet",
        "--prefix",
        str(BENCH / "node"),
        "--override-channels",
        "-c",
        "conda-forge",
    ]
    _install("Node", ["micromamba", "create", *options, f"nodejs>={oldest},<23"])
    return own


def _install(what: str, command: list[str], **variables: str) -> None:
    click.echo(f"Installing {what} into {BENCH}", err=True)
    try:
        subprocess.run(command, env=os.environ | variables, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise click.ClickException(f"could not install {what}: {error}") from error
