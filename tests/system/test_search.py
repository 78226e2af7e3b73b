"""A search gives what ripgrep gives, or says what it left out."""

# ruff: noqa: RUF001

import io
import json
import random
import shutil
import subprocess
import tarfile

import pytest

from rig.server import Sandbox
from rig.skipping import unavailable

WORDS = (
    "Überblick\nüberblick\nです\nあ\nΣΊΣΥΦΟΣ\nнаше Дело\nनमस्ते\ncafe\u0301\ncafe\nnaïve\n"
    "٣\n3\nx²\na\u00a0b\na b\n[x] y\n😀\n\n\u212a\n"
)
TEXTS = {
    "words": WORDS.encode(),
    "latin1": b"caf\xe9 foo\na\xffb\n\xff\nfoo\xe2\x80\n",
    "marked": b"\xef\xbb\xbffoo\n",
    "crlf": b"foo\r\nbar\r\n",
    "unended": b"bar\nfoo",
    "little": "\ufefffoo\nÜberblick 😀\n".encode("utf-16-le"),
    "big": "\ufefffoo\n".encode("utf-16-be") + b"\xd8\x00\x00\n",
    "large": b"\xef\xbb\xbffoo\n" + b"--------------------\n" * 15_000 + b"\xff foo\n",
}
PATTERNS = r"""
    überblick [あい] σίσυφος дело ^.$ ^..$ ^\w+$ ^[\w]+$ ^\W$ ^[^\W\d]$ \bcafe\b \bна na\b \Bve ^\d$
    a\sb ^\S$ a.b foo ^foo foo$ ^foo$ ^$ \bfoo\b caf\b \x{e9}|\xef \u00fc \u{1F600} \U0001F600 ^k
    \[[^]]*\] []x] ^[[:alpha:]]+$ [^[:print:]] \p{Cyrillic} (?i)ÜBER [à-ü]
""".split()  # noqa: SIM905
NAMES = """
    a.ts b.tsx c.js éé.ts [id].ts x,y *.md README.md src/a.ts src/b.c src/deep/c.tsx src/deep/er/d.c
    lib/e.ts lib/src.c vendor/f.ts
""".split()  # noqa: SIM905
GLOBS = r"""
    *.{ts,tsx} {a,b}.* {src,lib}/*.ts {src/**/*.c,*.md} **/{deep,er}/* src/** /*.ts [a-b].* [!a].ts
    [^a].ts *.[ct]* \*.md \[id\].ts [[]id].ts x\,y {x[,]y,c.js} éé.* !*.ts !src !src/ !deep
    !*.{c,md} !vendor/** !a.ts/ src
""".split()  # noqa: SIM905


@pytest.fixture
def rg(folder):
    if not shutil.which("rg"):
        unavailable("ripgrep is not installed")

    def run(*arguments):
        command = ["rg", "--no-config", "--hidden", *arguments, "."]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        assert done.returncode in (0, 1), done.stderr
        lines = done.stdout.decode(errors="replace").split("\n")[:-1]
        return sorted(line.removeprefix("./") for line in lines)

    return run


def plant(tools, folder, files):
    """The same files here and in the sandbox."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in files:
            tar.add(folder / name, name)
    Sandbox(tools.client, "default").put("files.tar", archive.getvalue()).ok()
    tools.sh("tar xf files.tar && rm files.tar")


def grep(tools, pattern, path=".", **params):
    """The results, and the markers that follow their count."""
    text = tools.text("grep_search", path=path, pattern=pattern, **params)
    results, _, summary = text.rpartition("\n---\n")
    return sorted(results.split("\n")[:-1]), summary.split("\n")[1:-1]


def places(lines):
    return [line.split(":")[:2] for line in lines]


def test_a_pattern_finds_the_lines_that_ripgrep_finds(tools, folder, rg):
    plant(tools, folder, TEXTS)
    for pattern in PATTERNS:
        # Ignoring case, ripgrep's ASCII classes take in the Kelvin sign, and PCRE2's do not.
        for flags in [[]] if "[:" in pattern else [[], ["-i"]]:
            found, markers = grep(tools, pattern, ignore_case=bool(flags), return_line_numbers=True)
            assert (places(found), markers) == (places(rg("-n", *flags, "-e", pattern)), []), (
                pattern
            )
    assert grep(tools, "ÜBERBLICK", literal=True, ignore_case=True)[0] == rg("-iF", "ÜBERBLICK")
    assert grep(tools, r"\<cafe\>")[0] == rg(r"\bcafe\b")


def test_a_pattern_that_would_mean_something_else_is_refused(tools):
    for pattern, words in {
        "[a-z&&[^f]]": "look-ahead",
        "[a-z&&b]": "look-ahead",
        "[[:alpha:][0-9]]+": "cannot hold another",
        "[[a-c][x-z]]": "cannot hold another",
    }.items():
        assert words in tools.error("grep_search", path=".", pattern=pattern)
    tools.write({"f": "a[b]\n"})
    for pattern in [r"^[^[]*[[]b]", r"^[^\n]+$", r"[\[\]]"]:
        assert grep(tools, pattern)[0] == ["f:a[b]"]


def test_what_git_ignores_is_found_when_asked_for(tools, folder, rg):
    names = ["app.log", "logs/b.log", "c.tmp", "out/d.log", "out/.keep", ".venv/e.log", "f.c"]
    ignored = {".gitignore": b"*.log\n*.tmp\nout/\n.venv\n"}
    plant(tools, folder, dict.fromkeys(names, b"x\n") | ignored)
    subprocess.run(["git", "init", "-q", folder], check=True)
    tools.sh("git init -q; git add -f out/.keep")
    for glob in ["*.log", "app.log", "*.{log,tmp}", "logs/*.log", "{*.c,app.log}"]:
        assert tools.found(include=glob) == rg("--files", "-g", glob), glob
    assert grep(tools, "x", path="out") == ([".keep:x", "d.log:x"], [])
    assert grep(tools, "x", include="**/*")[0] == ["f.c:x", "out/.keep:x"]


def test_a_link_into_a_repository_leads_to_the_files_that_git_lists(tools):
    tools.write({"repo/.gitignore": "*.log\n", "repo/src/a.c": "x\n", "repo/src/b.log": "x\n"})
    tools.sh("git init -q repo; ln -s repo/src link")
    assert grep(tools, "x", path="link") == (["a.c:x"], [])


def test_a_glob_picks_the_files_that_ripgrep_picks(tools, folder, rg):
    plant(tools, folder, dict.fromkeys(NAMES, b"x\n"))
    for searches in ["a walk", "git"]:
        for glob in GLOBS:
            wanted = rg("--files", "-g", glob)
            assert tools.found(include=glob) == wanted, (searches, glob)
            found, markers = grep(tools, "x", include=glob)
            assert found == sorted(f"{each}:x" for each in wanted)
            assert [each[:21] for each in markers] == ([] if wanted else ["[no file was searched"])
            if not glob.startswith("!"):
                assert tools.found(exclude=glob) == rg("--files", "-g", f"!{glob}"), glob
        for depth in [1, 2, 3]:
            assert tools.found(max_depth=depth) == rg("--files", f"--max-depth={depth}")
        tools.sh("git init -q; git add src")


@pytest.mark.parametrize("prepare", ["true", "git init -q"])
def test_a_search_names_what_it_cannot_read(tools, prepare):
    tools.write(dict.fromkeys(["open", "shut", "a/closed/f"], "x\n"))
    tools.sh(f"{prepare}; ln -s nowhere broken; ln -s loop loop")
    assert grep(tools, "x") == (["a/closed/f:x", "open:x", "shut:x"], [])
    tools.sh("chmod 0 shut a/closed")
    found, markers = grep(tools, "x")
    assert found == ["open:x"]
    assert "shut (Permission denied)" in markers[0] and "a/closed (Permission denied)" in markers[0]
    assert "could not read: a/closed (Permission denied)]" in tools.text(
        "file_glob_search", path="."
    )
    tools.write({"a/g": "x\n"})
    assert "could not read: closed (Permission denied)]" in grep(tools, "x", path="a")[1][0]
    tools.sh("rm a/g")
    assert grep(tools, "x", exclude="{shut,closed}") == (["open:x"], [])
    tools.sh("chmod 700 a/closed; for n in $(seq 30); do touch f$n; chmod 0 f$n; done")
    assert grep(tools, "x")[1][0].endswith(", and 11 more]")


def test_a_walk_names_the_directories_that_it_does_not_enter(tools):
    tools.write(dict.fromkeys(["a.c", "build/b.c", "web/node_modules/c/d.js"], "x\n"))
    marker = "[not searched unless given as the path: {}]".format
    assert grep(tools, "x") == (["a.c:x"], [marker("build, web/node_modules")])
    assert grep(tools, "x", include="*.c") == (["a.c:x"], [marker("build")])
    assert grep(tools, "x", "build") == (["b.c:x"], [])
    assert marker("build") in tools.text("file_glob_search", path=".", include="*.c")


def test_a_walk_enters_those_directories_rather_than_find_nothing(tools, folder, rg):
    plant(tools, folder, {"a.c": b"x\n", "build/b.c": b"y\n", "src/dist/venv/c.c": b"y\n"})
    assert grep(tools, "y") == (rg("y"), []) and len(rg("y")) == 2
    assert tools.found(include="c.c") == ["src/dist/venv/c.c"]


def test_an_empty_answer_names_what_was_not_searched(tools):
    tools.write({".gitignore": "out\n*.log\n", "out/a": "needle\n", "b.log": "needle\n"})
    tools.write({"/tmp/elsewhere/c": "needle\n"})
    tools.sh("git init -q; ln -s /tmp/elsewhere link")
    found, (ignored, links) = grep(tools, "needle")
    assert found == [] and ignored.endswith(": b.log, out]") and links.endswith(": link]")
    assert ": out]" in tools.text("file_glob_search", path=".", include="a")
    assert grep(tools, "log") == ([".gitignore:*.log"], [])
    for path in ["out", "b.log", "link"]:
        assert len(grep(tools, "needle", path)[0]) == 1


def test_a_glob_may_start_where_ripgreps_would_or_be_a_list(tools, folder, rg):
    plant(tools, folder, dict.fromkeys(NAMES, b"x\n"))

    def below_src(glob):
        return [name[4:] for name in rg("--files", "-g", glob) if name.startswith("src/")]

    for glob in ["src/**/*.c", "src/*.ts", "src/deep/**"]:
        assert tools.found(path="src", include=glob) == below_src(glob) != []
        assert tools.found(path="src", include=f"/workspace/{glob}") == below_src(glob)
        assert tools.found(path="src", exclude=glob) == below_src(f"!{glob}")
        assert tools.found(include=f"/workspace/{glob}") == rg("--files", "-g", glob)
    both = rg("--files", "-g", "*.c", "-g", "*.md")
    for globs in [
        "*.c,*.md",
        "*.c, *.md",
        "*.c *.md",
        "*.c|*.md",
        ["*.c", "*.md"],
        '["*.c","*.md"]',
    ]:
        assert tools.found(include=globs) == both, globs
    assert tools.found(include=["*.c", "!deep"]) == ["lib/src.c", "src/b.c"]
    assert tools.found(path="src/**/*.c") == ["b.c", "deep/er/d.c"]
    assert grep(tools, "x", "*/d*")[0] == ["src/deep/c.tsx:x", "src/deep/er/d.c:x"]
    assert tools.error("grep_search", path="no/*.c", pattern="x") == "path does not exist: no/*.c"
    assert "over 128 globs" in tools.error("file_glob_search", path=".", include="a," * 200)


@pytest.mark.parametrize("seed", range(4))
def test_what_ripgrep_finds_in_a_random_tree_is_found(tools, folder, seed):
    if not shutil.which("rg"):
        unavailable("ripgrep is not installed")
    pick = random.Random(seed).choice
    words, directories = ["ab", "Éa", "c d", "x(1)"], ["", "src/", ".hid/", "src/gen/", "build/"]
    files = {".gitignore": b"gen\n*.log\n", ".ignore": b"*.md\n", "src/a.c": b"ab\n"}
    for _ in range(30):
        end = pick(["\n", "\r\n"])
        text = end.join(f"{pick(words)} {pick(words)}" for _ in range(2)) + pick([end, ""])
        name = pick(directories) + pick(["a", ".b", "é f"]) + pick([".c", ".md", ".log", ""])
        files[name] = text.encode(pick(["utf-8", "utf-8-sig", "utf-16", "latin-1"]))
    plant(tools, folder, files)
    prepare = "ln -s src link; ln -s src/a.c file" + "; git init -q" * (seed % 2)
    subprocess.run(prepare, shell=True, cwd=folder, check=True)
    tools.sh(prepare)
    compared = 0
    for _ in range(50):
        path = pick([".", ".", "src", "link", "src/gen", ".hid", "file", pick(sorted(files))])
        pattern = pick(["ab", "^Éa", r"d$", r"\w\(\d", r"(?i)éA\b", r"[bd]\r?\n\S"])
        glob = pick(["", "", "*.c", "*.{md,log}", "src/**/*.c", "!*.c", ".*.c"])
        command = ["rg", "--no-config", "--hidden", "-g!.git", "-nHU", "-e", pattern, path]
        command += ["-g", glob] if glob else []
        said = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        assert said.returncode in (0, 1) or b"No files were searched" in said.stderr
        lines = said.stdout.decode(errors="replace").split("\n")[:-1]
        wanted = places(line.removeprefix(f"{path}/") for line in lines)
        found, markers = grep(tools, pattern, path, include=glob, return_line_numbers=True)
        assert found or not wanted, command
        for name, number in wanted:
            is_named = name.startswith("build/") and any(": build]" in each for each in markers)
            assert [name, number] in places(found) or is_named, (command, name)
        compared += bool(wanted)
    assert compared > 10


def test_a_pattern_can_span_lines(tools, folder, rg):
    source = b"def f():\n    return 1\n\ndef g():\n    pass\nclass A {\n  x\n} class B {\n}\nend"
    plant(tools, folder, {"a": source, "b": b"def h():\n\n"})
    for pattern in [r"def \w+\(\):\n\s+return", "pass\nclass", r"^\ndef", r"1\n", r"\}\nend$"]:
        found = grep(tools, pattern, return_line_numbers=True)
        assert found == (rg("-nU", pattern), []) and found[0], pattern
    found = grep(tools, r"class.*?\}", multiline=True, return_line_numbers=True)[0]
    assert sorted(set(found)) == rg("-nU", "--multiline-dotall", r"class.*?\}")
    tools.write({"crlf": "a()\r\nb\r\n"})
    assert grep(tools, "a()\nb", literal=True) == (["crlf:a()\r", "crlf:b\r"], [])
    assert "for a backslash" in grep(tools, r'split\("\n"\)')[1][0]


def test_a_pattern_for_another_tool_finds_its_lines_and_says_how(tools):
    tools.write({"a": 'one\ntwo(x[0])\n$cost\nputs("\\n")\n', "crlf": "last;\r\n"})
    for pattern, lines, how in [
        (r"one\|two(", ["a:one", "a:two(x[0])"], "as grep reads it"),
        (r"\(on\|no\)e", ["a:one"], "as grep reads it"),
        ("two(x[0])", ["a:two(x[0])"], "as plain text"),
        ("$cost", ["a:$cost"], "as plain text"),
        (r'puts("\n")', [r'a:puts("\n")'], "as plain text"),
        ("last;$", ["crlf:last;\r"], "CRLF"),
        (r"one[\s\S]*?two", ["a:one", "a:two(x[0])"], "across lines"),
    ]:
        found, [marker] = grep(tools, pattern)
        assert found == lines and how in marker, pattern
    for pattern in [r"one \|\| two", r"one \| two", r"one\|", r"on\(e\)"]:
        assert grep(tools, pattern) == ([], []), pattern
    assert 'set "literal"' in tools.error("grep_search", path=".", pattern="two(")


def test_a_search_enters_submodules_and_nested_repositories(tools):
    tools.write(dict.fromkeys(["top", "module/a", "module/ignored", "nested/d/b"], "x\n"))
    tools.sh(
        "git init -q; git init -q module; git init -q nested; echo ignored > module/.gitignore;"
        f"git update-index --add --cacheinfo 160000,{'1' * 40},module"
    )
    assert grep(tools, "^x") == (["module/a:x", "nested/d/b:x", "top:x"], [])
    assert tools.found(max_depth=2, exclude=".*") == ["module/a", "top"]
    tools.sh("rm -r module/.git module/ignored")
    assert grep(tools, "^x", "module") == (["a:x"], [])


def test_a_files_name_cannot_forge_a_result(tools):
    names = ["a\nmain.c:1:forged", "main.c:7:forged", "[no more results]", "---", '"q"', "b\r\\"]
    tools.write(dict.fromkeys([*names, "plain é [1].c"], "x\n"))
    shown = [json.dumps(name).replace(r"\n", r"\x0a").replace(r"\r", r"\x0d") for name in names]
    shown = sorted([*shown, "plain é [1].c"])
    assert grep(tools, "x") == ([f"{name}:x" for name in shown], [])
    listing = tools.text("file_glob_search", path=".").partition("\n\n---\n")[0]
    assert sorted(listing.splitlines()) == shown
    assert set(names) < set(tools.found())
    tools.sh("chmod 0 a*")
    assert r'"a\x0amain.c:1:forged" (Permission denied)' in grep(tools, "x")[1][0]


def test_a_binary_file_is_only_said_to_match(tools, folder):
    late = b"needle\n" + b"hay\n" * 20_000 + b"needle\n\0\1\2\nneedle\n"
    plant(tools, folder, {"program": b"needle\n" + bytes(range(256)) * 400, "late": late})
    assert grep(tools, "needle|e", "program") == (["program: binary file matches"], [])
    assert grep(tools, "absent") == ([], [])
    assert grep(tools, "needle")[0] == [
        "late: binary file matches",
        "late:needle",
        "late:needle",
        "program: binary file matches",
    ]
    assert "\0" not in tools.text("grep_search", path="late", pattern="needle", context_lines=2)


def test_a_long_line_is_shown_where_it_matches(tools):
    tools.write({"bundle": "☃" * 20_000 + "needle" + "☃" * 20_000})
    [line], _ = grep(tools, "ne+dle")
    assert line.startswith("bundle:[line truncated] ☃") and line.endswith("☃ [line truncated]")
    assert "needle" in line and "\ufffd" not in line


def test_each_file_that_a_pattern_gives_up_on_is_named(tools):
    tools.write({"a": "aa\n"} | dict.fromkeys("bc", "a" * 5000 + "!\n"))
    found, markers = grep(tools, "(a+)+$")
    assert found == ["a:aa"] and "of b;" in markers[0] and "of c;" in markers[1]
