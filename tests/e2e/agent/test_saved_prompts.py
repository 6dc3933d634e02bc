"""Prompts that are kept in `commands` folders, and instructions for a compaction."""

from tests.e2e.agent.user import put

REVIEW = """\ufeff---\r
description: Review: one file\r
argument-hint: [file] [focus]\r
---\r
Review $1 for $2. It says: !`cat "$1"; touch ran`\r
"""


def test_a_saved_prompt_is_listed_and_filled_in_and_runs_commands_only_once_trusted(user, workspace):
    put(workspace / ".claude/commands/code/Review.md", REVIEW)
    put(workspace / ".agents/commands/broken.md", "---\nunclosed")
    put(workspace / "a; touch b", "the content")
    listed = user.post("commands")
    (command,) = (each for each in listed["commands"] if each["name"] == "code:review")
    assert (command["description"], command["argument_hint"]) == ("Review: one file", "[file] [focus]")
    assert "broken.md" in listed["warnings"][0]

    typed = '/code:review "a; touch b" speed'
    assert "hotbed trust" in user.turn(typed).payloads("warning")[0]["message"]
    assert "Review a; touch b for speed." in user.sent and not (workspace / "ran").exists()
    user.trust()
    user.turn(typed)
    assert "It says: the content" in user.sent
    assert (workspace / "ran").exists() and not (workspace / "b").exists()


def test_a_compactions_instructions_reach_the_summary_request_and_not_the_history(user):
    user.turn("word " * 3000)
    user.turn("short")
    accepted = user.post("compact", instructions="Keep the port numbers", **user.caller)
    assert user.daemon.follow(user.session, accepted["input_id"]).finish().outcome == "success"
    assert user.model.requests[-1].prompt.endswith("Keep the port numbers")
    records = user.daemon.call("GET", f"/v1/sessions/{user.session}/history")["records"]
    assert [record["type"] for record in records].count("user") == 2
