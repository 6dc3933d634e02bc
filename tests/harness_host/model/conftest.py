import pytest

from hotbed.scripted import ScriptedModel
from tests.harness_host.model.rig import APIS


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(params=APIS)
def api(request):
    return request.param
