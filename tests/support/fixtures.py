"""Fixtures for a module whose tests share one daemon. A module binds each to the name that its tests use."""

import pytest

from tests.support.daemon import afresh


def for_the_module(start, **env):
    """The daemon that `running_daemon` or `shared_daemon` starts, with those further variables."""

    @pytest.fixture(scope="module")
    def shared(tmp_path_factory):
        with start(tmp_path_factory.mktemp("shared"), **env) as daemon:
            yield daemon

    return shared


def for_each_test():
    """The module's `shared` daemon, with a new workspace and a model that has heard nothing."""

    @pytest.fixture
    def daemon(shared, workspace):
        return afresh(shared, workspace)

    return daemon
