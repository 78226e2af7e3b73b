"""Git in a sandbox says what it says outside, in every kind of checkout."""

import subprocess

import pytest

from rig.host import cordon, environment, public_directory

TOKEN = "tok-81c2e7"
GLOBAL = """[user]
name = Ada
email = ada@example.com
[protocol "file"]
allow = always
[uploadpack]
allowFilter = true
[advice]
sparseIndexExpanded = false
"""
ORIGINS = """
git init -q library; (cd library; echo l > l; git add .; git commit -qm library)
git init -qb main origin; cd origin; mkdir dir other; echo a > dir/a; echo o > other/o
git submodule -q add ../library vendor/library; git add .; git commit -qm first
echo b >> dir/a; git commit -qam second; git tag -am v1 v1
"""
CLONE = 'git clone -q "file://$ORIGIN"'
SUBMODULES = "git submodule -q update --init"
# Each leaves the shell in the checkout.
KINDS = {
    "plain": f"{CLONE} c; cd c; {SUBMODULES}",
    "shallow": f"{CLONE} --depth=1 c; cd c",
    "sparse": f"{CLONE} c; cd c; git sparse-checkout set --sparse-index dir",
    "partial": f"{CLONE} --filter=blob:none c; cd c",
    "unborn": "git init -qb trunk c; cd c; echo new > new; git add new",
    "worktree": f"{CLONE} m; git -C m worktree add -q ../c; cd c; {SUBMODULES}",
    "bare's worktree": f"""{CLONE} --bare m; git -C m worktree add -qd ../c main; cd c
        git sparse-checkout set dir""",
    "submodule": f"{CLONE} m; cd m; {SUBMODULES}; cd vendor/library",
    "worktree within": f"{CLONE} c; cd c; git worktree add -q inner",
    "separate": f"{CLONE} --separate-git-dir=elsewhere c; cd c; {SUBMODULES}",
    "alternates": f"{CLONE} m; git clone -qs m c; cd c; echo s > s; git add s",
    "filter": f"""{CLONE} c; cd c; git config filter.up.clean 'tr a-z A-Z'
        echo 'big filter=up' > .gitattributes; echo content > big; touch -d @1000000000 big
        git add .; git commit -qm filtered""",
}
LOOK = """git status --short --branch; git log --all --format=%s; git describe --always 2>/dev/null
git submodule status; git ls-files -ts --sparse; git diff --cached
for r in vendor/library inner; do [ ! -e $r/.git ] || git -C $r log --format=%s; done"""
COMMIT = "echo x > added; git add added && git commit -qm added && git log -1 --format='%an %ae %s'"
COMMITTED = "Ada ada@example.com added\n"


@pytest.fixture(scope="module")
def env():
    with public_directory() as home:
        (home / ".gitconfig").write_text(GLOBAL)
        env = {"HOME": str(home), "ORIGIN": str(home / "origin")}
        sh(ORIGINS, home, env)
        yield env


def sh(script, cwd, env, flags="-ec"):
    return subprocess.check_output(
        ["sh", flags, script], cwd=cwd, env=environment(**env), text=True
    )


def make(kind, folder, env):
    credential = f"git config http.extraheader {TOKEN}"
    return sh(f"{KINDS[kind]}; {credential}; pwd", folder, env).strip()


@pytest.mark.parametrize("kind", KINDS)
def test_git_works_in_a_ci_step(local, folder, env, kind):
    checkout = make(kind, folder, env)
    script = f"{LOOK}; grep -rl {TOKEN} .; git fsck --no-dangling 2>/dev/null && {COMMIT}"
    done = cordon("ci", "run", "--", "sh", "-c", script, cwd=checkout, env=env)
    assert done.stdout == sh(LOOK, checkout, env, "-c") + COMMITTED, done.stderr
    assert all(line.startswith("hint:") for line in done.stderr.splitlines())


@pytest.mark.parametrize("kind", KINDS)
def test_git_works_in_a_mount(local, folder, env, kind):
    """A repository that does not name its checkout, and a lender, have to be asked for."""
    checkout = make(kind, folder, env)

    def run(script, *flags):
        return local.run("--mount=.", *flags, "--", "sh", "-c", script, cwd=checkout, env=env)

    needed = {"separate": f"{folder}/elsewhere", "alternates": f"{folder}/m/.git/objects"}
    flags = [f"--mount={needed[kind]}"] if kind in needed else []
    if flags:
        assert f"add --mount {needed[kind]}" in run("git log").stderr
    assert run(LOOK, *flags).stdout == sh(LOOK, checkout, env, "-c")


@pytest.mark.parametrize("kind", ["plain", "worktree"])
def test_a_commit_under_run_is_the_users(local, folder, env, kind):
    checkout = make(kind, folder, env)
    subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)

    def run(script, *flags):
        return local.run("--mount=.:rw", *flags, "--", "sh", "-c", script, cwd=checkout, env=env)

    flags = [f"--mount={folder}/m/.git:rw"] if kind == "worktree" else []
    if flags:
        assert f"to commit, add --mount {folder}/m/.git:rw" in run(COMMIT).stderr
    assert run(COMMIT, *flags).stdout == COMMITTED
    for guarded in ["config", "hooks/pre-commit"]:
        done = run(f"echo >> $(git rev-parse --git-path {guarded})", *flags)
        assert "Read-only" in done.stderr


def test_a_policys_mount_is_not_dubious(equipped, serve, folder, env):
    checkout = make("shallow", folder, env)
    server = serve(equipped(mounts=[{"host": checkout, "path": "/src"}]))
    script = "git -C /src log --format=%s; git clone -q /src c; git -C c log --format=%s"
    assert server.run(script).ok()["stdout"] == "second\n" * 2


@pytest.mark.parametrize("target", ["m/.git", "m/.git/worktrees/c", "forged"])
def test_a_pointer_fetches_no_other_checkouts_repository(local, folder, env, target):
    make("worktree", folder, env)
    pointer = target if target == "forged" else f"../{target}"
    script = f"""mkdir -p p/forged; cd p; echo {folder}/m/.git > forged/commondir
        cp ../m/.git/HEAD forged; echo $PWD/.git > forged/gitdir; echo gitdir: {pointer} > .git"""
    assert sh(f"{script}; git log -1 --format=%s", folder, env) == "second\n"
    for command in [["ci", "run"], ["run", "--mount=."]]:
        done = cordon(*command, "--", "git", "log", cwd=folder / "p", env=env)
        assert (done.returncode, done.stdout) == (128, "")


def test_a_repository_may_be_reached_through_links(local, folder, env):
    script = f"""{CLONE} c; mv c/.git own; mv own/objects shared; ln -s ../own c/.git
        ln -s ../shared own/objects"""
    sh(script, folder, env)
    done = cordon("ci", "run", "--", "sh", "-c", LOOK, cwd=folder / "c", env=env)
    assert (done.stdout, done.stderr) == (sh(LOOK, folder / "c", env, "-c"), "")


def test_a_ci_step_sees_a_change_that_keeps_size_and_time(local, folder, env):
    sh("git init -q; echo a >a; echo b >b; touch -d @1000000000 a b; git add .", folder, env)
    done = cordon("ci", "run", "--", "sh", "-c", "cp -p a b; git diff --name-only", cwd=folder)
    assert done.stdout == "b\n"


def test_a_worktree_inside_its_repository_does_not_bring_its_neighbours(local, folder, env):
    sh(f"{CLONE} --bare m; cd m; git worktree add -q one; git worktree add -q two", folder, env)
    assert local.run("--mount=.", "--", "ls", "..", cwd=folder / "m/one").stdout == "one\n"


def test_only_what_is_borrowed_comes_from_a_lender(local, folder, env):
    checkout = make("alternates", folder, env)
    other = sh("echo other project | git hash-object -w --stdin", folder / "m", env).strip()
    assert sh(f"git cat-file -t {other}", checkout, env) == "blob\n"
    done = cordon("ci", "run", "--", "git", "cat-file", "-e", other, cwd=checkout, env=env)
    assert done.returncode == 1


def test_a_mount_cannot_show_a_worktrees_credentials_to_a_ci_step(local, folder, env):
    checkout = make("worktree", folder, env)
    for cwd, mount in [(checkout, "../m"), (folder / "m", "../c")]:
        assert "credentials" in cordon("ci", "run", f"--mount={mount}", "true", cwd=cwd).stderr


def test_a_folder_of_a_repository_comes_alone_and_is_told_so(local, folder, env):
    checkout = make("plain", folder, env)
    for command, advice in [
        (["ci", "run"], f"run in {checkout} with --cwd dir"),
        (["run", "--mount=."], f"add --mount {checkout}\n"),
    ]:
        done = cordon(*command, "--", "sh", "-c", "ls; git log", cwd=f"{checkout}/dir", env=env)
        assert done.stdout == "a\n" and advice in done.stderr
