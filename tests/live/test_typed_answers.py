"""A model that writes nonsense still gives a valid answer, if its server holds it to the schema."""

import pytest

from tests.live import servers

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}, "ripe": {"enum": [0, 1]}},
    "required": ["colour", "ripe"],
}
# With tools the first reply is left free, or the model could call none.
AGENTS = [
    ({"system_prompt": "Be brief.", "tools": []}, 0),
    ({"system_prompt": "Be brief.", "tools": ["read"]}, 1),
]


def check_answers(daemon):
    for agent, rejections in AGENTS:
        turn = daemon.turn(daemon.session(agent=agent), "Describe an apple.", output_schema=SCHEMA)
        assert turn.outcome == "success", (turn.text, turn.events[-1])
        assert turn.events[-1]["payload"]["output"].keys() == {"colour", "ripe"}
        assert len(turn.payloads("output_rejected")) == rejections


def test_ollama_holds_an_answer_to_its_schema(serve, tmp_path):
    with servers.ollama(tmp_path) as ollama:
        check_answers(serve(HB_MODEL="ollama/one-layer", OLLAMA_HOST=ollama.url))


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
def test_llama_server_holds_an_answer_to_its_schema(serve, tmp_path, api):
    """Its copy of Anthropic's API has no structured output."""
    # The end of a reply is made likely, since this model seldom comes to one by itself.
    options = ("--ctx-size", "4096", "--temp", "50", "--top-p", "1", "--min-p", "0", "--seed", "1")
    options += tuple(word for stop in (" the", " of", " and") for word in ("--reverse-prompt", stop))
    with servers.llama_server(tmp_path, *options, "--logit-bias", "2+300") as llama:
        check_answers(
            serve(HB_MODEL=f"{api}/local", HB_MAX_OUTPUT_TOKENS=100, OPENAI_BASE_URL=f"{llama.url}/v1")
        )
