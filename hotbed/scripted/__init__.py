"""A model that says what it is told to, over real HTTP, for tests, benchmarks and the demo."""

from hotbed.scripted.demo import demo_script
from hotbed.scripted.reply import Reply
from hotbed.scripted.request import Request
from hotbed.scripted.server import ScriptedModel

__all__ = ["Reply", "Request", "ScriptedModel", "demo_script"]
