import itertools
import os
import re

from hotbed.settings.home import Home
from hotbed.settings.memory import memory_file
from tests.e2e.agent.user import FORMATS, User, put, read, write
from tests.support.trees import git, plant

SKILL = "---\nname: deploy\ndescription: >\n  Ship it:\n  carefully\n---\nThe long steps."


def test_instructions_come_from_the_user_then_the_repository_root_down(user, workspace):
    (workspace / ".git").mkdir()
    user.workspace = workspace / "a" / "b"
    put(workspace.parent / "AGENTS.md", "rule-above")
    put(user.home / "AGENTS.md", "rule-user")
    put(workspace / "AGENTS.md", "rule-root")
    put(workspace / "CLAUDE.md", "rule-shadowed")
    put(workspace / "a" / "CLAUDE.md", "rule-middle")
    put(user.workspace / "AGENTS.md", "\ufeffrule-leaf\r\nrule-more\r\n")
    user.turn()
    assert re.findall(r"rule-(\w+)", user.system) == ["user", "root", "middle", "leaf", "more"]
    assert user.system.endswith("\n\nrule-leaf\nrule-more")


def test_skills_are_listed_by_name_and_read_on_demand(user, workspace):
    put(user.home / "skills" / "d" / "SKILL.md", SKILL)
    put(workspace / ".claude" / "skills" / "lint" / "SKILL.md", "Run the linter.")
    assert user.calling(read(user.home / "skills" / "d" / "SKILL.md")) == [SKILL]
    assert "- deploy: Ship it: carefully (" in user.system
    assert "- lint: Run the linter. (" in user.system
    assert "long steps" not in user.system


def test_memory_is_recalled_newest_first_within_its_budget_and_outside_the_prefix(user, model):
    put(memory_file(Home(str(user.home), ""), None), "".join(f"- fact {n:05}\n" for n in range(5000)))
    user.calling(("remember", {"text": "tests need redis"}))
    assert "fact 04999" in user.sent
    assert 100 < user.sent.count("- fact") < 700
    user.turn()
    assert "- tests need redis" in user.sent
    assert model.requests[-1].body.startswith(model.requests[-2].body.removesuffix(b"]}"))


def test_memory_past_the_budget_is_named_and_may_be_read(user):
    path = memory_file(Home(str(user.home), ""), None)
    put(path, "".join(f"- fact {n:05}\n" for n in range(5000)))
    read, ran = user.calling(
        ("read", {"path": str(path), "limit": 1}), ("bash", {"command": "echo sandboxed"})
    )
    assert f"Older entries are in {path}" in user.sent
    assert "fact 00000" in read
    assert "sandboxed" in ran


def test_a_primed_plan_is_used_until_an_input_changes_even_just_after_priming(user, workspace):
    put(rules := workspace / "AGENTS.md", "rule one")
    user.turn()
    user.daemon.primed(user.session)
    assert user.turn().payloads("run_started")[0]["primed"]
    user.daemon.primed(user.session)
    before = rules.stat()
    rules.write_text("rule two")
    os.utime(rules, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not user.turn().payloads("run_started")[0]["primed"]
    assert "rule two" in user.system
    user.daemon.primed(user.session)
    put(workspace / ".agents" / "skills" / "d" / "SKILL.md", SKILL)
    user.turn()
    assert "deploy" in user.system


def test_a_link_out_of_the_repository_needs_trust_and_never_leads_to_keys(user, workspace):
    user.configure("# a private remark")
    put(workspace.parent / "shared.md", "shared rule")
    (workspace / "AGENTS.md").symlink_to(user.home / "config.toml")
    (workspace / "CLAUDE.md").symlink_to(workspace.parent / "shared.md")
    assert len(user.turn().payloads("warning")) == 2
    assert "shared rule" not in user.system
    user.trust()
    user.turn()
    assert "shared rule" in user.system
    assert "private remark" not in user.system


def test_git_runs_only_in_a_trusted_folder_and_follows_head(user, workspace):
    git(workspace, "init", "-b", "trunk")
    git(workspace, "commit", "--allow-empty", "-m", "The first commit")
    user.turn()
    assert "trunk" not in user.sent
    user.trust()
    user.turn()
    assert "Git branch trunk" in user.sent
    user.daemon.primed(user.session)
    git(workspace, "commit", "--allow-empty", "-m", "The second commit")
    user.turn()
    assert "The second commit" in user.sent


def test_git_runs_in_the_sandbox_once_for_a_folder(user, workspace, tmp_path):
    (workspace / ".git").mkdir()
    ran = plant(workspace / "bin", "git")
    put(
        program := tmp_path / "bin" / "git",
        f"#!/bin/sh\necho $1 >> runs; cat {user.home}/config.toml; echo x",
    )
    program.chmod(0o755)
    user.configure("# a private remark")
    user.env["PATH"] = f"{ran.parent}:{program.parent}:/usr/bin:/bin"
    user.trust()
    user.daemon.primed(user.session)
    user.turn()
    assert "Git branch" in user.sent and not ran.exists()
    assert "private remark" not in user.sent
    del user.session
    user.turn()
    assert (workspace / "runs").read_text().split() == ["rev-parse", "log"]


def test_the_prefix_is_the_same_bytes_over_turns_and_a_restart(daemon, model, workspace):
    put(workspace / "AGENTS.md", "A rule.")
    for name in "cab":
        put(workspace / ".agents" / "skills" / name / "SKILL.md", SKILL)
    users = [User(daemon, model, workspace) for _ in FORMATS]
    for number in range(3):
        for user, api in zip(users, FORMATS, strict=True):
            user.settings["model"] = f"{api}/main"
            user.calling(write("a", f"é {number}"), read("a"))
        if number == 1:
            daemon.restart()
    for path in {request.path for request in model.requests}:
        bodies = [request.body for request in model.requests if request.path == path]
        assert all(b.startswith(a.removesuffix(b"]}")) for a, b in itertools.pairwise(bodies))
