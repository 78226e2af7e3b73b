"""Commands and programs run as they would from a terminal."""

import os

import pytest

from rig import images
from rig.host import MIB
from rig.tools import Tools

PYTHON = """
import inspect, multiprocessing, os, sys
def square(number):
    return number * number
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]), repr(sys.stdin.read()), os.path.isfile(__file__))
    print(inspect.getsource(square).split()[1])
    open("made.py", "w").write("word = 'made'")
    import made
    print(made.word)
    square(None)
"""
COMMON_JS = """
const { Worker, isMainThread } = require("worker_threads");
if (!isMainThread) console.log(require("./near.cjs"));
else if (require.main === module) new Worker(__filename);
"""
ES_MODULE = """
import near from "./near.cjs";
console.log(await Promise.resolve(near));
"""


def run(tools, language, source):
    return tools.text("run_code", language=language, source=source, timeout=120)


@pytest.fixture
def project(equipped, serve, folder):
    """Tools whose working directory is a mounted folder."""
    folder.chmod(0o777)
    mount = {"host": str(folder), "path": "/workspace", "writable": True}
    return Tools(serve(equipped(mounts=[mount], tools=["run_code"])))


def test_a_tools_command_gets_bash_and_the_apis_gets_sh(equipped, serve):
    server = serve(equipped(tools=["all", "start_process", "read_process"]))
    tools = Tools(server)
    tools.write({".venv/bin/activate": "VIRTUAL_ENV=on"})
    command = "source .venv/bin/activate && [[ $VIRTUAL_ENV ]] && echo {a,b}"
    assert tools.sh(command) == "a b\n"
    process = tools.call("start_process", command=command)["id"]
    assert tools.text("read_process", id=process, wait=60) == "a b\n\n[exit code: 0]"
    assert server.run("echo $0").ok()["stdout"] == "/bin/sh\n"


def test_with_no_bash_a_command_gets_sh(docker, serve):
    with images.imported(docker.engine, images.shell) as image:
        tools = Tools(serve(docker.policy(images=[image], tools=["all", "run_code"])))
        assert tools.sh("echo $0") == "/bin/sh\n"
        assert run(tools, "sh", "echo ran") == "ran\n\n[exit code: 0]"


@pytest.mark.parametrize("size", [131_071, 131_072, 144_000, 1_000_000])
def test_a_long_command_runs_with_its_input_and_no_arguments(tools, size):
    start, end = "cat > f <<'END'\n", '\nEND\ncat; echo "$#"'
    room = size - len(start) - len(end)
    line = "é\"$1\\'`\n"
    text = line * (room // len(line.encode()))
    text += "x" * (room - len(text.encode()))
    sandbox = tools.client.create()
    assert sandbox.out(start + text + end, stdin="input ") == "input 0\n"
    assert sandbox.get("f").body.decode() == text + "\n"
    assert tools.sh(f"{start}{text}{end}") == "0\n"
    assert tools.sh("cksum f") == sandbox.out("cksum f")


def test_a_command_beyond_the_limit_is_told_what_to_do(tools):
    assert "put it in a file" in tools.error("exec_shell_command", command=":" + " " * MIB)
    assert tools.sh(":" + " " * (MIB - 1)) == ""


def check_python(text):
    assert text.startswith("[4, 9] '' True\nsquare(number):\nmade\nTraceback"), text
    assert "line 4, in square\n    return number * number\n" in text


def test_python_runs_as_a_file_does(own, serve):
    check_python(run(Tools(serve(own.policy(tools=["run_code"]))), "Python3", PYTHON))


def test_python_finds_a_mounted_project_and_leaves_nothing_there(project, folder):
    (folder / "main.py").write_text("word = 'near'")
    source = "import main, os\nprint(main.word, 'main.py' in os.listdir(os.path.dirname(__file__)))"
    assert run(project, "py", source) == "near True\n\n[exit code: 0]"
    check_python(run(project, "python", PYTHON))
    assert set(os.listdir(folder)) - {"__pycache__"} == {"main.py", "made.py"}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["module", "commonjs"])
def test_node_runs_either_kind_of_module_in_either_kind_of_project(project, folder, kind):
    (folder / "package.json").write_text(f'{{"type": "{kind}"}}')
    (folder / "near.cjs").write_text("module.exports = 'near'")
    for source in [COMMON_JS, ES_MODULE, "console.log(await 'near')"]:
        assert run(project, "js", source) == "near\n\n[exit code: 0]"


def test_a_script_is_not_its_commands_input_and_knows_that_it_is_the_main_one(local, serve):
    tools = Tools(serve(local.policy(tools=["run_code"])))
    source = 'cat\nread -r line\n[[ ${BASH_SOURCE[0]} == "$0" ]] && echo main *\n'
    assert run(tools, "bash", source + "#" * 200_000) == "main *\n\n[exit code: 0]"


def test_a_policys_language_gets_its_source_as_input_or_as_a_file(local, serve):
    languages = {
        "piped": {"command": ["cat"]},
        "named": {"command": ["sh", "-c", 'basename "$0"; cat "$0" -', "{source:Main.java}"]},
    }
    tools = Tools(serve(local.policy(tools=["run_code"], languages=languages)))
    assert run(tools, "piped", "text") == "text\n[exit code: 0]"
    assert run(tools, "named", "text") == "Main.java\ntext\n[exit code: 0]"
