"""Every effect in every mode, with the exact words that a person or the model reads."""

import os

import pytest

from hotbed.policy import effects
from hotbed.policy.effects import (
    Connect,
    ConnectFromCommand,
    ConnectToPrivateAddress,
    ReadFile,
    RunCallerTool,
    RunCommand,
    RunHarnessTool,
    RunMcpTool,
    RunWithoutSandbox,
    StopJob,
    TypeIntoJob,
    WriteFile,
    WriteMemory,
)
from hotbed.policy.policy import Allow, Ask, Deny, Policy
from hotbed.protocol.jobs import JobRights
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home

MODES = ("read-only", "ask", "workspace", "full")
ALLOW = Allow()
NO_WRITES = Deny("This turn is read-only, so no file can be changed.")
NO_MEMORY = Deny("This turn is read-only, so nothing can be remembered.")
HIDDEN = "is part of Hotbed's own state or config, which tools may not use."
MCP_ASKS = Ask("Call send on mail, outside the sandbox")
HARNESS_ASKS = Ask("ls, which runs outside Hotbed's sandbox")
OUTSIDE = "which is outside the workspace and"
URL = "https://site.test/"
PRIVATE = "which is at the private or local address"


def asks_for(entry, reason):
    return [Ask(f"{reason} (HB_NETWORK_ALLOW={entry} would allow it)")] * 3


# An effect, then its verdict in `read-only`, `ask` and `workspace`. `full` allows them all.
TABLE = [
    (ReadFile("/t/work/f"), ALLOW, ALLOW, ALLOW),
    (ReadFile("/t/extra/f"), ALLOW, ALLOW, ALLOW),
    (ReadFile("/t/config/skills/f"), ALLOW, ALLOW, ALLOW),
    (ReadFile("/t/state/spill/s1/f"), ALLOW, ALLOW, ALLOW),
    (ReadFile("/t/work-2/f"), ALLOW, Ask(f"Read /t/work-2/f, {OUTSIDE} HB_READABLE_ROOTS"), ALLOW),
    (ReadFile("/proc/1/environ"), *[Ask(f"Read /proc/1/environ, {OUTSIDE} HB_READABLE_ROOTS")] * 3),
    (ReadFile("/t/state/spill/s2/f"), *[Deny(f"/t/state/spill/s2/f {HIDDEN}")] * 3),
    (ReadFile("/t/CONFIG/keys"), *[Deny(f"/t/CONFIG/keys {HIDDEN}")] * 3),
    (WriteFile("/t/work/f"), NO_WRITES, Ask("Write /t/work/f"), ALLOW),
    (WriteFile("/t/extra/f"), NO_WRITES, Ask("Write /t/extra/f"), ALLOW),
    (WriteFile("/t/f"), NO_WRITES, *[Ask(f"Write /t/f, {OUTSIDE} HB_WRITABLE_ROOTS")] * 2),
    (
        WriteFile("/t/work/.git/config"),
        NO_WRITES,
        *[Ask("Write /t/work/.git/config, which can make git, Hotbed or another program run commands")] * 2,
    ),
    (WriteFile("/t/config/skills/f"), NO_WRITES, *[Deny(f"/t/config/skills/f {HIDDEN}")] * 2),
    (WriteMemory("fact", everywhere=False), NO_MEMORY, Ask("Remember for this workspace: fact"), ALLOW),
    (WriteMemory("fact", everywhere=True), NO_MEMORY, *[Ask("Remember for every workspace: fact")] * 2),
    (RunCommand("ls"), ALLOW, Ask("Every command needs approval in `ask` mode"), ALLOW),
    (
        RunCommand("ls", "why"),
        Deny("This session is read-only, so no command can leave the sandbox."),
        *[Ask("Run outside the sandbox: why")] * 2,
    ),
    (
        RunWithoutSandbox("cause"),
        Deny("This session is read-only, and no sandbox is available: cause."),
        ALLOW,
        Ask("Run without a sandbox, since none is available: cause"),
    ),
    (
        TypeIntoJob("y", "sh", JobRights("full", "", ())),
        *[
            Deny(f"The job was started in `full` mode, so a turn in `{mode}` mode cannot type into it.")
            for mode in MODES[:3]
        ],
    ),
    (
        TypeIntoJob("y", "sh", JobRights("read-only", "another sandbox", ())),
        Deny("This turn is read-only, and the job has rights that its commands lack."),
        *[Ask("Type 'y' into the job 'sh', which has other rights than this turn's commands")] * 2,
    ),
    (StopJob(JobRights("read-only", "", ())), ALLOW, ALLOW, ALLOW),
    (
        StopJob(JobRights("full", "", ())),
        Deny("This turn is read-only, so it cannot stop that job. The user can, with `hotbed ps stop`."),
        ALLOW,
        ALLOW,
    ),
    (RunCallerTool("find", read_only=True), ALLOW, ALLOW, ALLOW),
    (RunCallerTool("find", read_only=True, confirm=True), *[Ask("Call find")] * 3),
    (
        RunCallerTool("refund", read_only=False),
        Deny("This turn is read-only, and refund is not declared as such."),
        Ask("Call refund"),
        ALLOW,
    ),
    (RunMcpTool("mail", "send", read_only=True), ALLOW, ALLOW, ALLOW),
    (RunMcpTool("mail", "send", read_only=True, confirm=True), MCP_ASKS, MCP_ASKS, MCP_ASKS),
    (
        RunMcpTool("mail", "send", read_only=False),
        Deny("This turn is read-only, and mail does not mark this tool as such."),
        MCP_ASKS,
        ALLOW,
    ),
    (RunHarnessTool("ls", read_only=True), HARNESS_ASKS, HARNESS_ASKS, HARNESS_ASKS),
    (RunHarnessTool("ls", read_only=False), Deny("This turn is read-only."), HARNESS_ASKS, HARNESS_ASKS),
    (Connect(URL, "site.test"), *asks_for("site.test", f"Fetch {URL}")),
    (Connect(URL, "site.test", "a.test"), *asks_for("site.test", f"Fetch {URL}, to which a.test redirects")),
    (Connect(URL, "site.test", approved_before=True), ALLOW, asks_for("site.test", f"Fetch {URL}")[0], ALLOW),
    (Connect("https://go.dev/", "go.dev"), ALLOW, ALLOW, ALLOW),
    (Connect("https://docs.test/", "docs.test"), ALLOW, ALLOW, ALLOW),
    (Connect("https://a.index.test/", "a.index.test"), ALLOW, ALLOW, ALLOW),
    (ConnectToPrivateAddress(URL, "10.0.0.1"), *asks_for("10.0.0.1:443", f"Fetch {URL}, {PRIVATE} 10.0.0.1")),
    (ConnectToPrivateAddress(URL, "::1", 5432), ALLOW, ALLOW, ALLOW),
    (ConnectFromCommand("a.index.test", 80), ALLOW, ALLOW, ALLOW),
    (ConnectFromCommand("go.dev", 80), *asks_for("go.dev", "Let commands connect to go.dev:80")),
    (ConnectFromCommand("localhost", 5432, "localhost"), ALLOW, ALLOW, ALLOW),
    (
        ConnectFromCommand("localhost", 22, "localhost"),
        *asks_for("localhost:22", "Let commands connect to localhost:22"),
    ),
    (
        ConnectFromCommand("a.index.test", 80, "10.0.0.1"),
        *asks_for("10.0.0.1:80", f"Let commands connect to a.index.test:80, {PRIVATE} 10.0.0.1"),
    ),
]


def policy_in(mode, root="/t", **options):
    settings = TurnSettings(
        permission_mode=mode,
        writable_roots=("../extra",),
        web_fetch_approved=("docs.test",),
        network_allow=("*.index.test", "localhost:5432"),
    )
    home = Home(f"{root}/state", f"{root}/config")
    folders = {"spill": f"{root}/state/spill/s1", "readable": (f"{root}/config/skills",)}
    return Policy(settings, f"{root}/work", home, **folders, **options)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: repr(row[0]))
def test_each_mode_gives_its_verdict(row):
    effect, *verdicts = row
    assert [policy_in(mode).decide(effect) for mode in MODES] == [*verdicts, ALLOW]


def test_the_table_has_every_kind_of_effect():
    assert {type(row[0]) for row in TABLE} == set(effects.Effect.__args__)


def test_narrowing_ask_mode_to_read_only_spares_no_request():
    decide = policy_in("read-only", under_ask=True).decide
    assert decide(RunCommand("ls")) == Ask("A sub-agent's bash needs approval in `ask` mode")
    assert decide(Connect(URL, "docs.test")) == Ask("A sub-agent's web_fetch needs approval in `ask` mode")
    assert decide(ReadFile("/t/work/f")) == ALLOW
    assert decide(WriteFile("/t/work/f")) == NO_WRITES


def test_of_several_effects_a_denial_wins_and_each_reason_is_given_once():
    decide, a, b = policy_in("ask").decide, WriteFile("/t/work/a"), WriteFile("/t/work/b")
    assert decide() == ALLOW
    assert decide(a, ReadFile("/t/work/a"), b, a) == Ask("Write /t/work/a; Write /t/work/b")
    assert decide(a, ReadFile("/t/state/db")) == Deny(f"/t/state/db {HIDDEN}")


@pytest.mark.parametrize("mode", ["read-only", "ask", "workspace"])
def test_the_sandbox_gets_the_same_folders_as_the_file_tools(tmp_path, mode):
    spec = policy_in(mode, tmp_path).sandbox_spec()
    assert spec.hidden[:2] == (f"{tmp_path}/state", f"{tmp_path}/config")
    assert {f"{tmp_path}/state/spill/s1", f"{tmp_path}/config/skills"} < set(spec.readable)
    expected = [] if mode == "read-only" else [f"{tmp_path}/work", f"{tmp_path}/extra"]
    assert list(map(os.path.normpath, spec.writable[:2])) == expected


def test_a_rule_for_the_sandbox_does_not_let_a_command_run_without_one():
    effect = RunWithoutSandbox("cause", "git status", allowed_by_rule=True)
    assert policy_in("ask").decide(effect) == Ask("Run without a sandbox, since none is available: cause")
