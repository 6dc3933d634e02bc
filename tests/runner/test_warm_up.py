import asyncio
import sys

import psutil
import pytest

from harness_host.builtin.warm_up import warm_up_dialling
from runner.warm_up import warm_up_reading


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a runner forked")
def test_the_warm_ups_read_a_whole_exchange_and_leave_no_descriptor():
    before = psutil.Process().num_fds()
    assert len(warm_up_reading().context.kept) == 2
    asyncio.run(warm_up_dialling())
    assert psutil.Process().num_fds() <= before
