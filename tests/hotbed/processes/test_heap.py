import gc
import weakref

import pytest

from hotbed.processes.collector import long_lived


class Cycle:
    def __init__(self):
        self.itself = self


def test_what_start_up_made_is_exempt_and_collection_resumes_even_after_a_failure():
    try:
        with pytest.raises(ImportError), long_lived():
            assert not gc.isenabled()
            during = weakref.ref(Cycle())
            raise ImportError
        after = weakref.ref(Cycle())
        gc.collect()
        assert gc.isenabled()
        assert during() is not None and after() is None
    finally:
        gc.unfreeze()
