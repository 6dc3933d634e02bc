"""Points package and build tools at caches of the commands' own, since the user's hold code that runs outside."""

import contextlib
import os
from collections.abc import Mapping

_FOLDERS = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "PDM_CACHE_DIR": "pdm",
    "PRE_COMMIT_HOME": "pre-commit",
    "npm_config_cache": "npm",
    "NPM_CONFIG_CACHE": "npm",
    "npm_config_devdir": "node-gyp",
    "COREPACK_HOME": "corepack",
    "npm_config_store_dir": "pnpm-store",
    "npm_config_cache_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GRADLE_USER_HOME": "gradle",
    "COMPOSER_CACHE_DIR": "composer",
    "NUGET_PACKAGES": "nuget",
    "CCACHE_DIR": "ccache",
    "CHROME_CONFIG_HOME": "chromium",  # headless, it fails unless it can make a temporary profile there
}
_PNPM_ONLY = ("npm_config_store_dir", "npm_config_cache_dir", "npm_config_devdir")  # npm warns of these
# These two keep their settings beside their caches: each variable, its default in the home, and the file.
_SETTINGS = (("CARGO_HOME", ".cargo", "config.toml"), ("GRADLE_USER_HOME", ".gradle", "gradle.properties"))


def cache_variables(caches: str, workspace: str, env: Mapping[str, str]) -> dict[str, str]:
    """Also links the user's settings into `caches`, which must exist."""
    variables = {name: f"{caches}/{folder}" for name, folder in _FOLDERS.items()}
    if not os.path.exists(f"{workspace}/pnpm-lock.yaml"):
        variables = {name: value for name, value in variables.items() if name not in _PNPM_ONLY}
    if " " not in caches:  # Maven splits its options at spaces
        variables["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={caches}/maven".lstrip()
    for variable, default, name in _SETTINGS:
        theirs = os.path.join(env.get(variable) or os.path.join(env.get("HOME", "/"), default), name)
        if os.path.isfile(theirs):
            _link(theirs, variables[variable], name)
    return variables


def _link(target: str, folder: str, name: str) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        opened = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)  # a command could have made it a link
        try:
            os.symlink(target, name, dir_fd=opened)
        finally:
            os.close(opened)
