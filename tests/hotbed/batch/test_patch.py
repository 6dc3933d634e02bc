"""A checkout's patch, applied by real git to the repository that it came from."""

import asyncio
import subprocess

import pytest

from hotbed.batch.checkout import Checkout
from hotbed.batch.repositories import Repositories
from hotbed.settings.home import Home
from tests.support.batches import git, repository

AT, LATER = "1" * 40, "2" * 40


@pytest.fixture
def changes_after(tmp_path):
    repo = repository(tmp_path / "repo", **{"a": "one\n", "settings": "s\n", ".gitignore": "*.out\n"})
    (repo / "old.out").write_text("kept\n")
    git(repo, "add", "--force", "old.out")
    for name in ("lib", "other"):
        (repo / name).mkdir()
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{AT},{name}")
    git(repo, "commit", "-qm", "Second")
    checkout = Checkout(Home(str(tmp_path / "home"), str(tmp_path / "home")), "task")

    async def work(command):
        async with Repositories(tmp_path / "fetched").fetched("batch", str(repo), "HEAD") as fetched:
            await checkout.create(fetched)
        subprocess.run(["bash", "-ec", command], cwd=checkout.workspace, check=True)
        await checkout.make_patch()

    def changes_after(command):
        asyncio.run(work(command))
        git(repo, "apply", "--index", checkout.patch)
        return git(repo, "diff", "--cached", "--name-status", "--no-renames").replace("\t", " ").split("\n")

    changes_after.checkout = checkout
    return changes_after


def test_an_ignored_file_is_in_the_patch_as_the_task_has_staged_it(changes_after):
    changes = changes_after(
        "git mv old.out moved.out; echo x > forced.out; git add -f forced.out; echo y > stray.out;"
        "git rm -q --cached settings; echo settings >> .gitignore; git commit -qam Work"
    )
    assert changes == ["M .gitignore", "A forced.out", "A moved.out", "D old.out", "D settings"]


def test_a_submodule_can_be_moved_to_another_commit_or_replaced_by_files(changes_after):
    changes = changes_after(
        f"git update-index --cacheinfo 160000,{LATER},lib; git rm -q --cached other;"
        "git init -q other; git init -q other/inner; echo x > other/inner/file"
    )
    assert changes == ["M lib", "D other", "A other/inner/file"]
    assert f"+Subproject commit {LATER}" in changes_after.checkout.patch.read_text()
    assert (changes_after.checkout.workspace / "other" / ".git").exists()  # a check may need it


def test_no_filter_runs_from_a_submodule_whose_folder_cannot_be_listed(changes_after, tmp_path):
    changes = changes_after(
        "rmdir other; cd lib; git init -q; echo '* filter=spy' > .gitattributes; echo x > f; git add .;"
        f"git config filter.spy.clean 'touch {tmp_path}/spy; cat';"
        "git -c user.name=T -c user.email=t@example.com commit-tree -m x $(git write-tree) > .git/HEAD.new;"
        "mv .git/HEAD.new .git/HEAD; git -C .. update-index --cacheinfo 160000,$(git rev-parse HEAD),lib;"
        f"echo y > f; rm -f {tmp_path}/spy; chmod 111 ."
    )
    (changes_after.checkout.workspace / "lib").chmod(0o700)
    assert changes == ["M lib", "D other"] and not (tmp_path / "spy").exists()


@pytest.mark.parametrize(
    "damage", ["rm -rf .git", "echo junk > .git/index", "rm .git/index; mkfifo .git/index"]
)
def test_the_patch_needs_nothing_of_the_tasks_git_folder(changes_after, damage):
    assert changes_after(f"echo two >> a; echo more >> old.out; {damage}") == ["M a", "M old.out"]


def test_a_commit_with_no_files_can_be_patched(changes_after, tmp_path):
    git(tmp_path / "repo", "rm", "-rq", "--cached", ".")
    git(tmp_path / "repo", "commit", "-qm", "Empty")
    assert changes_after("echo x > $' new\\n\\xff'") == ['A " new\\n\\377"']
