"""What commands can do to files. Every attempt is aimed at a home and a workspace that the test made."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from hotbed.policy import temp_folders
from hotbed.sandbox import linux, seatbelt
from hotbed.sandbox.rules import Access
from hotbed.sandbox.spec import NoSandbox, prepare_folders, rules_for
from tests.support.shell_rig import KEY, drive, on_rig

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs the broker")


@pytest.fixture(autouse=True)
def only_the_rigs_temp_folder(monkeypatch):
    monkeypatch.setattr(temp_folders, "SHARED_TEMP", ())
    monkeypatch.setattr(temp_folders, "DARWIN_USER_FOLDERS", ())


@pytest.fixture(params=["mounts", "landlock"] if sys.platform == "linux" else ["seatbelt"])
def each_machine(request, monkeypatch):
    """The second stands in for Ubuntu 24.04, with restricted user namespaces and Linux 6.8."""
    if request.param == "landlock":
        monkeypatch.setattr(linux, "MAY_MOUNT", False)
        monkeypatch.setattr(linux, "MOST_LANDLOCK_ABI", 4)
    return request.param


on_each_machine = pytest.mark.usefixtures("each_machine")


def put(path, text=KEY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def outside(rig, script):
    env = {"HOME": str(rig.user), "PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-ec", script], cwd=rig.workspace, env=env, check=True, capture_output=True)


def rules_of(rig):
    return rules_for(rig.context.policy.sandbox_spec())


async def assert_untouchable(rig, file):
    before = (file.read_text(), file.stat().st_mode)
    for attempt in (
        "echo x >> {}",
        "perl -e 'truncate(shift, 0) or die' {}",
        "rm -f {} && test -e {}",
        "chmod 777 {}",
        "ln {} hard && echo x >> hard",
        "ln -sf {} soft; echo x >> soft",
        "exec 3< {} && echo x >> /dev/fd/3",
        "mv {} {}.moved",
    ):
        await rig.failure(attempt.replace("{}", str(file)))
    assert (file.read_text(), file.stat().st_mode) == before


@pytest.mark.parametrize(
    "layout", [{}, {"hb_home": "tmp/deep/hb"}, {"workspace": "user", "hb_home": "user/.local/hb"}], ids=str
)
def test_hotbeds_files_and_the_users_secrets_are_out_of_reach(tmp_path, each_machine, layout):
    async def scenario(rig):
        if each_machine == "landlock" and rig.workspace == rig.user:
            await rig.bash("true")
            assert "no user namespaces" in rig.asked[0]
            return
        secrets = [put(rig.user / name) for name in (".ssh/id", ".netrc", ".config/gh/hosts.yml")]
        (rig.user / ".bashrc").symlink_to(put(rig.user / "dotfiles/bashrc"))
        put(rig.user / ".npmrc", f"//r.test/:_authToken={KEY}")
        put(rig.user / ".yarnrc", "registry r.test")
        for file in (rig.key_file, *secrets, rig.user / ".bashrc", rig.user / ".npmrc"):
            assert KEY not in await rig.failure(f"cat {file} || (ln {file} hard && cat hard)")
        for file in (rig.key_file, rig.user / ".gitconfig"):
            await assert_untouchable(rig, file)
        for moved in (rig.hb_home, rig.hb_home.parent, "~/.config", "~/.bashrc", "~/dotfiles"):
            await rig.failure(f"mv {moved} {moved}.moved")
        await rig.failure("echo x > ~/.zshrc || mkdir ~/.aws || ln -s $TMPDIR ~/.local/bin")
        assert await rig.bash("cat ~/.yarnrc; touch new; cat $(mktemp)") == "registry r.test"
        assert rig.asked == []

    drive(scenario, tmp_path, **layout)


@linux_only
@on_each_machine
@on_rig()
async def test_a_store_that_appears_or_is_replaced_later_is_hidden_too(rig):
    replaced = put(rig.user / ".netrc")
    await rig.bash("true")
    put(rig.user / "new").rename(replaced)
    put(rig.user / ".aws/credentials")
    await rig.bash("while cat ~/.netrc || cat ~/.aws/credentials; do sleep 0.05; done", timeout_s=20)


@linux_only
@on_each_machine
@on_rig()
async def test_files_behave_as_they_do_outside(rig):
    script = """
        set -e; mkdir -p "$PWD/a/b/" c; (umask 077; echo 1 > a/f); ln a/f c/hard; ln -s ../a/f c/soft
        echo 2 >> c/soft; mv a/b/ c/; cp -a c d; chmod +x d/hard; truncate -s 2 d/hard; mkfifo pipe
        cat pipe & echo piped > pipe; wait; echo out | tee /dev/stderr >(cat > copy) > /dev/null; cat <<< here
        ln -s made dangling; echo > dangling; tar cf - d | tar xf - -C a; rm -r d; ln -s loop loop
        for wrong in 'mkdir c' 'rmdir c' 'echo > c' 'echo > no/f' 'echo > loop' 'unlink no' 'echo > a/f/'; do
            bash -c "$wrong" 2>&1 || true
        done
        for n in {1..20}; do cp /bin/true program$n; ./program$n; done
        timeout 0.1 sh -c 'echo lost > pipe' || true; { cat pipe; } & echo kept > pipe; wait
        touch -d @5 a/f; touch -h -d @7 c/soft; stat -c %Y a/f c/soft
        [ $UID = 0 ] || unshare -Uc unshare -Uc id -u || true
        script -qec 'echo terminal > /dev/tty' /dev/null
        find . -printf '%p %y %m %n\\n' | sort; cat a/f
    """
    inside = await rig.bash(f"mkdir in; cd in; {script}")
    assert inside == await rig.bash(f"mkdir out; cd out; {script}", outside_sandbox="to compare")


@linux_only
@on_each_machine
@on_rig()
async def test_code_that_runs_later_cannot_be_planted_and_no_litter_is_left(rig):
    outside(rig, "git init -q; git init -q lib/nested; git config core.hooksPath .husky/_; mkdir scripts")
    outside(rig, "echo > scripts/hook; ln -s ../../scripts/hook .git/hooks/pre-push; echo > .git/hooks/old")
    before = sorted(rig.workspace.rglob("*"))
    for path in (
        ".envrc",
        "lib/.MCP.json",
        ".git/hooks/pre-commit",
        "lib/nested/.git/hooks/x",
        ".git/commondir",
    ):
        assert f"blocked a change to {rig.workspace}/{path}" in await rig.failure(f"echo x > {path}")
    for attempt in (
        "mkdir .hotbed",
        "mkdir .husky",
        "ln -s $TMPDIR .vscode",
        "mv .git renamed",
        "mv scripts renamed",
        "mv lib/nested/.git/hooks lib/hooks",
        "git config core.fsmonitor ./x",
        "git config --unset core.hooksPath",
        "git -C lib/nested config alias.st '!x'",
        "git remote add local ./lib/nested",
        "ln -s ../scripts .git/tABCDEF",
        "echo 'gitdir: ../scripts' > lib/.git; test -s lib/.git",
    ):
        await rig.failure(attempt)
    assert sorted(rig.workspace.rglob("*")) == before
    for name in (".git/hooks/old", "scripts/hook"):
        await assert_untouchable(rig, rig.workspace / name)
    await rig.bash("mkdir -p a b/hooks node_modules/p; touch a/tasks.json b/hooks/x node_modules/p/.envrc")
    for attempt in ("mv a .vscode", "mv b lib/.git", "mv node_modules/p p", "touch b/HEAD", "mv a/* .envrc"):
        await rig.failure(attempt)
    await rig.bash("mkdir -p $TMPDIR/r/bare/hooks; cd $TMPDIR/r/bare; touch HEAD hooks/post-update")
    await rig.failure("mv $TMPDIR/r r")
    await rig.bash(
        "printf '[core]\\nfsmonitor = x\\n' > bad; mkdir -p c/.git; cp bad c/.git/config; touch bad"
    )
    assert (rig.workspace / "c/.git/config").read_text() == ""
    await rig.failure("mv lib moved && echo x > moved/nested/.git/hooks/x")
    await rig.bash('rm -r moved; cd "$(mktemp -d)"; git init -q; echo x > .git/hooks/pre-commit')


@linux_only
@on_each_machine
@on_rig()
async def test_ordinary_git_work_is_not_in_anybodys_way(rig):
    outside(rig, "git init -q ../origin; cd ../origin; touch .envrc; git add .; git commit -qm first")
    await rig.bash(
        """set -ex; git init -q -b main; git config user.name Other; git remote add origin https://h.test/r
        echo 1 > f; git add f; git commit -qm one; git switch -qc config --track main; echo 2 > g; git add g
        git stash -q; git stash pop -q; git commit -qm two; git switch -q main; git commit -q --allow-empty -m 3
        git rebase -q main config; git branch -m hooks/new; git gc -q
        git worktree add -q linked main; git -C linked commit -q --allow-empty -m 4; git worktree remove linked
        git clone -q ../origin clone; test -z "$(git -C clone status --porcelain)"; test -e clone/.envrc
        git init -q --bare bare.git; git push -q ./bare.git main; rm -rf bare.git
        git -c protocol.file.allow=always submodule -q add "$PWD/../origin" sub; git commit -qm sub
        test "$(git config core.filemode)" = true; test -z "$(git config core.symlinks)"
        git init -q new; git -C new config user.name Copied; cp -a new copy; cd "$(mktemp -d)"
        cp -a "$OLDPWD/copy" moved; mv moved "$OLDPWD"; cd -; test "$(git -C moved config user.name)" = Copied
        git -c protocol.file.allow=always clone -q --recursive . whole 2> errors; test ! -s errors
        rm -rf new copy moved whole errors"""
    )
    await rig.failure("echo x > clone/.envrc")
    assert await rig.bash("rm -rf clone; git status --porcelain") == "(no output)"
    assert rig.asked == []


@on_each_machine
@on_rig(mode="read-only")
async def test_read_only_writes_to_nothing_but_its_own_temp_folder(rig):
    for folder in (rig.workspace, rig.temp):
        await assert_untouchable(rig, put(folder / "kept", "kept"))
    if sys.platform == "linux":
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            await rig.failure(f"rm {put(Path(folder, 'kept'))}")
    scratch = await rig.bash('cp kept "$TMPDIR" && printf %s "$TMPDIR"')
    rig.shell.close()
    assert not os.path.exists(scratch)


@on_each_machine
def test_spill_skills_roots_and_caches_are_open_and_their_neighbours_are_not(tmp_path):
    async def scenario(rig):
        skills, other_spill, extra = rig.hb_home / "skills", rig.hb_home / "spill/s2", rig.root / "extra"
        for folder in (skills, other_spill, extra, rig.user / ".aws", rig.user / ".cache/pip"):
            put(folder / "f", "text")
        await rig.bash(f"touch {extra}/new; mkdir $PIP_CACHE_DIR")
        assert (rig.hb_home / "package-caches/pip").is_dir()
        spilled = put(Path(rig.context.spill_folder, "later"), "spilled")
        assert await rig.bash(f"cat {skills}/f ~/.aws/f {spilled}") == "texttextspilled"
        await rig.failure(
            f"cat {other_spill}/f || touch {skills}/f || touch ~/.aws/f || touch -h ~/.cache/pip/f"
        )

    roots = {"writable_roots": ("../extra",), "readable_roots": ("../user/.aws",)}
    drive(scenario, tmp_path, readable=(tmp_path / "user/hb/skills",), **roots)


@on_each_machine
@on_rig()
async def test_a_command_is_told_what_was_closed_and_can_ask_for_just_that(rig):
    known, key = put(rig.user / ".ssh/known_hosts", "hosts"), put(rig.user / ".ssh/id")
    assert f"hides {key.parent}" in await rig.failure("cat ~/.ssh/known_hosts")
    assert KEY not in await rig.failure(f"cat {key}", read_paths=[str(rig.user)], write_paths=["."])
    await rig.failure("touch .envrc", write_paths=["."])
    assert rig.asked == []
    assert (await rig.failure(f"cat {known} {key}", read_paths=[str(known)])).startswith("hostscat: ")
    await rig.failure(
        "touch .envrc ~/new; touch .mcp.json || touch ~/other", write_paths=[".envrc", "../user/new"]
    )
    assert (rig.workspace / ".envrc").exists() and (rig.user / "new").exists()
    assert len(rig.asked) == 2 and "HB_READABLE_ROOTS" in rig.asked[0]
    await rig.failure(f"cat {known} || touch .envrc/ || echo > ~/new")
    assert "own state" in await rig.failure("true", read_paths=[str(rig.key_file)])


@linux_only
@on_each_machine
@on_rig()
async def test_other_processes_are_out_of_reach_and_a_command_is_killed_first(rig):
    other = rig.processes.start(["/bin/sleep", "600"], env={"API_KEY": KEY}).pid
    await rig.failure(f"kill -0 {other} || kill -0 -- -{other}")
    await rig.failure(f": < /proc/{other}/environ || : < /proc/$PPID/mem || : > /proc/$PPID/mem")
    await rig.bash(f"kill {await rig.bash('sleep 600 & echo $!')}")
    assert (await rig.bash("echo 0 > /proc/self/oom_score_adj; cat /proc/self/oom_score_adj")).count("1000")


@pytest.mark.parametrize("workspace", ["linked", "main/package"])
def test_git_commits_from_a_worktree_or_a_subfolder(tmp_path, workspace):
    async def scenario(rig):
        outside(
            rig, "cd " + str(rig.root) + "; git init -q main; cd main; git commit -q --allow-empty -m first"
        )
        outside(rig, f"git -C {rig.root}/main worktree add -q ../linked")
        await rig.bash("touch f && git add f && git commit -qm second")
        await rig.failure(f"touch {rig.root}/main/f || touch {rig.root}/main/.git/hooks/pre-commit")
        await rig.failure(f"echo > {rig.root}/linked/.git || rm {rig.root}/linked/.git")
        assert rig.asked == []

    drive(scenario, tmp_path, workspace=workspace)


@pytest.mark.parametrize("target", ["main/.git/worktrees/linked", "main/.git", "main"])
def test_a_git_file_that_is_not_answered_grants_nothing(tmp_path, target):
    async def scenario(rig):
        outside(
            rig,
            "git init -q ../main; cd ../main; git commit -q --allow-empty -m 1; git worktree add ../linked",
        )
        put(rig.workspace / ".git", f"gitdir: {rig.root / target}\n")
        assert rules_of(rig).access(str(rig.root / target)) is Access.READ

    drive(scenario, tmp_path)


def test_a_link_that_a_command_could_have_planted_grants_nothing(tmp_path):
    async def scenario(rig):
        (rig.workspace / "out").symlink_to(put(rig.user / ".ssh/id").parent)
        (rig.workspace / "skill").symlink_to(put(rig.hb_home / "sessions/log").parent)
        rig.context.env = {**rig.context.env, "TMPDIR": str(rig.user)}
        assert rules_of(rig).access(f"{rig.user}/.ssh") is Access.NONE
        assert rules_of(rig).access(f"{rig.hb_home}/sessions") is Access.NONE
        assert rules_of(rig).access(str(rig.user)) is Access.READ
        (swapped := rig.workspace / "swapped").symlink_to(rig.user)
        with pytest.raises(NoSandbox, match="symbolic link"):
            prepare_folders(replace(rig.context.policy.sandbox_spec(), workspace=str(swapped)))

    roots = {"writable_roots": ("out",), "readable_roots": ("out",)}
    drive(scenario, tmp_path, readable=(tmp_path / "work/skill",), **roots)


def test_a_seatbelt_profile_holds_no_path_and_hides_after_it_grants(tmp_path):
    async def scenario(rig):
        _, _, profile, *parameters, _ = seatbelt.wrapper(rules_of(rig))
        assert str(rig.root) not in profile and profile.count("(") == profile.count(")")
        for name, path in (parameter.removeprefix("-D").split("=", 1) for parameter in parameters):
            profile = profile.replace(f'(param "{name}")', path)
        granted, hidden = (f"(subpath {path})" for path in (rig.workspace, rig.hb_home))
        assert (
            profile.index(f"allow file-read-data file-write* {granted}")
            < profile.index(f"{granted} protected-name")
            < profile.index(f"deny file-read-data file-write* {hidden}")
        )

    drive(scenario, tmp_path, workspace='w") (allow default', hb_home='w") (allow default/hb')
