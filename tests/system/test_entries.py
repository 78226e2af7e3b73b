"""The routes that list, describe, move, make and delete files."""

from urllib.parse import urlencode

import pytest

from rig import images

TREE = "mkdir -p d/e; printf abc > d/f; chmod 640 d/f; touch -d @86400 d/f; ln -s f d/l; mkfifo d/p"


def ask(sandbox, route, **query):
    return sandbox.request("GET", f"/files/{route}?{urlencode(query)}")


def listed(sandbox, path, **query):
    answer = ask(sandbox, "list", path=path, **query).ok()
    assert not answer["truncated"]
    return [each["path"].removeprefix("/workspace/") for each in answer["entries"]]


def move(sandbox, source, target):
    return sandbox.request("POST", "/files/move", {"from": source, "to": target})


def mkdir(sandbox, path):
    return sandbox.request("POST", "/files/mkdir", {"path": path})


def delete(sandbox, path):
    return sandbox.request("DELETE", f"/files?{urlencode({'path': path})}")


@pytest.fixture
def tree(local, serve):
    sandbox = serve(local.policy()).create()
    sandbox.out(TREE + "; touch d/e/g")
    return sandbox


def test_files_are_listed_described_moved_and_deleted(sandbox):
    sandbox.out(TREE)
    entries = ask(sandbox, "list", path="d").ok()["entries"]
    kinds = [(each["name"], each["type"]) for each in entries]
    assert kinds == [("e", "dir"), ("f", "file"), ("l", "symlink"), ("p", "other")]
    assert entries[1] == {
        "name": "f",
        "path": sandbox.out("realpath d/f").strip(),
        "type": "file",
        "size": 3,
        "mode": 0o640,
        "owner": sandbox.out("ls -l d/f").split()[2],
        "group": sandbox.out("ls -l d/f").split()[3],
        "modified_at": "1970-01-02T00:00:00Z",
    }
    assert ask(sandbox, "stat", path="d/l").ok() == entries[2] and entries[2]["target"] == "f"
    mkdir(sandbox, "a/b").ok()
    move(sandbox, "d", "/tmp/far/d").ok()
    move(sandbox, "/tmp/far/d", "a/b/d").ok()
    assert sandbox.out("stat -c '%a %Y' a/b/d/f; cat a/b/d/l; ls -A /tmp/far") == "640 86400\nabc"
    delete(sandbox, "a").ok()
    ask(sandbox, "stat", path="a").refused(404)


def test_they_need_nothing_of_the_image(docker, serve):
    with images.imported(docker.engine, images.only_probe) as image:
        sandbox = serve(docker.policy()).create(image=image, files={"f": "x"})
        mkdir(sandbox, "d").ok()
        move(sandbox, "f", "/tmp/f").ok()
        move(sandbox, "/tmp/f", "d/g").ok()
        assert listed(sandbox, ".", depth=2) == ["d", "d/g"]
        delete(sandbox, "d").ok()
        assert listed(sandbox, ".") == []


def test_a_listing_goes_as_deep_as_asked_and_through_no_link(tree):
    tree.out("ln -s / d/root; mkdir -m 0 d/shut; ln -s d link")
    assert listed(tree, ".") == ["d", "link"]
    deep = ["d/e", "d/e/g", "d/f", "d/l", "d/p", "d/root", "d/shut"]
    assert listed(tree, "link", depth=64) == deep
    assert ask(tree, "list", path="d", depth=2).ok()["entries"][-1]["unreadable"] is True
    ask(tree, "list", path="d/shut").refused(403, "d/shut")
    ask(tree, "list", path="d/f").refused(409, "not a directory")
    ask(tree, "list", path="none").refused(404, "none")
    ask(tree, "list", path=".", depth=0).refused(400, "depth")


def test_any_name_is_one_entry(tree):
    tree.out(r"mkdir ~/odd; cd ~/odd; touch cut 'a b' $(printf 'x\377') " + "'1\n2'")
    names = [each["name"] for each in ask(tree, "list", path="~/odd").ok()["entries"]]
    assert names == ["1\n2", "a b", "cut", "x\ufffd"]


@pytest.mark.parametrize(("count", "width"), [(10_001, 5), (9000, 250)], ids=["many", "long"])
def test_a_huge_folder_is_cut_and_marked(tree, count, width):
    tree.out(f"cd d/e; seq -f %0{width}g {count} | xargs touch")
    answer = ask(tree, "list", path="d", depth=2).ok()
    assert answer["truncated"] and 7000 < len(answer["entries"]) <= min(count, 10_000)
    assert answer["entries"][-1]["name"] == "p"


def test_a_delete_takes_a_link_and_not_what_it_leads_to(tree):
    tree.out("ln -s d link; mkdir other; ln -s ../d other/link")
    for path in ["link/", "other"]:
        delete(tree, path).ok()
    delete(tree, "link").refused(404, "link")
    for path in ["d/e/..", "d/./"]:
        delete(tree, path).refused(400, "must end with a name")
    delete(tree, "").refused(400, "path")
    delete(tree, "/etc/passwd").refused(403, "Read-only")
    assert listed(tree, ".") == ["d"] and len(listed(tree, "d", depth=2)) == 5


def test_a_mount_is_never_emptied_along_with_what_holds_it(local, serve, folder):
    (folder / "hosts").write_text("kept")
    folder.chmod(0o777)
    mount = {"host": str(folder), "path": "/workspace/a/mount", "writable": True}
    sandbox = serve(local.policy(mounts=[mount])).create()
    for path in ["a", "a/mount", "/workspace", "/"]:
        delete(sandbox, path).refused(409, "mount point")
        move(sandbox, path, "/tmp/x").refused(409, "mount point")
    assert (folder / "hosts").read_text() == "kept"
    delete(sandbox, "a/mount/hosts").ok()


@pytest.mark.parametrize("place", ["/workspace", "/tmp"])
def test_a_move_replaces_only_what_rename_would(tree, place):
    tree.out(f"cd {place}; echo old > file; mkdir -p full/x")
    move(tree, "d/f", f"{place}/full").refused(409, "full")
    move(tree, "d/e", f"{place}/full").refused(409, "full")
    move(tree, "d", "d/e/d").refused(409, "within")
    move(tree, "none", f"{place}/x").refused(404, "none")
    move(tree, "d/f", f"{place}/file").ok()
    move(tree, "d/l", f"{place}/link").ok()
    assert tree.out(f"ls d; cd {place}; cat file; readlink link") == "e\np\nabcf\n"
    assert ".cordon" not in tree.out(f"ls -A {place}")


def test_a_move_that_does_not_fit_changes_nothing(local, serve):
    sandbox = serve(local.policy(tmp="1m")).create()
    sandbox.out("mkdir d; touch d/a; head -c 2000000 /dev/zero > d/big")
    move(sandbox, "d", "/tmp/d").refused(413, "No space")
    assert sandbox.out("ls -A /tmp; ls d") == "a\nbig\n"


def test_mkdir_takes_a_directory_that_is_there_and_no_file(tree):
    mkdir(tree, "d/e").ok()
    mkdir(tree, "d/f").refused(409, "d/f")
    mkdir(tree, "d/f/g").refused(409, "d/f")
    mkdir(tree, "/usr/new").refused(403)


def test_tools_binds_them_and_the_log_has_them(local, serve):
    server = serve(local.policy(tools=["read_file"]))
    sandbox = server.create()
    for reply in [ask(sandbox, "list", path="."), ask(sandbox, "stat", path=".")]:
        reply.refused(403, "file_glob_search")
    for reply in [mkdir(sandbox, "a"), move(sandbox, "a", "b"), delete(sandbox, "b")]:
        reply.refused(403, "write_file")
    server.reload(local.policy())
    mkdir(sandbox, "a").ok()
    move(sandbox, "a", "b").ok()
    logged = [(each["operation"], each["path"], each.get("to")) for each in server.audit("file")]
    assert logged == [("mkdir", "a", None), ("move", "a", "b")]
