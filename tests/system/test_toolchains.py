"""Real toolchains build and test a project, with only `images`, `egress` and `memory` changed."""

import json
import re
import shutil
import tarfile
import zipfile
from typing import NamedTuple

import pytest

from rig import images
from rig.host import MIB
from rig.origin import files_in, serving
from rig.skipping import unavailable

pytestmark = pytest.mark.toolchains

MAVEN_REPOSITORY = "/usr/share/maven-repo"
PLUGINS = f"{MAVEN_REPOSITORY}/org/apache/maven/plugins"


class Project(NamedTuple):
    program: str
    packages: list
    script: str
    success: str
    files: dict


PROJECTS = {}

PROJECTS["Python"] = Project(
    program="pip3",
    packages=["python3-venv", "python3-setuptools", "python3-wheel"],
    script="""python3 -m venv --system-site-packages .venv; . .venv/bin/activate
        pip install --no-build-isolation --index-url $ORIGIN/simple --trusted-host $HOST .
        rm total.py; python -m unittest""",
    success="Ran 3 tests",
    files={
        "pyproject.toml": '[project]\nname = "total"\nversion = "1"\ndependencies = ["double"]\n'
        '[tool.setuptools]\npy-modules = ["total"]\n',
        "total.py": """import multiprocessing, double
def total(numbers, method):
    with multiprocessing.get_context(method).Pool() as pool:
        return sum(pool.map(double.double, numbers))
""",
        "test_total.py": """import unittest, total
class Total(unittest.TestCase):
    def test_fork(self): self.assertEqual(total.total([1, 20], "fork"), 42)
    def test_spawn(self): self.assertEqual(total.total([1, 20], "spawn"), 42)
    def test_server(self): self.assertEqual(total.total([1, 20], "forkserver"), 42)
""",
    },
)

PROJECTS["Node"] = Project(
    program="npm",
    packages=["nodejs", "npm"],
    script="npm install --no-audit --no-update-notifier --registry $ORIGIN/npm/\n"
    "npm test --no-update-notifier",
    success="pass 2",
    files={
        "package.json": '{"dependencies": {"double": "1"}, "scripts": {"test": "node --test"}}',
        "double.test.js": """const test = require("node:test"), assert = require("assert");
const { Worker } = require("worker_threads"), { once } = require("events");
test("here", () => assert.equal(require("double")(21), 42));
test("in a worker", async () => {
  const code = "require('worker_threads').parentPort.postMessage(require('double')(21))";
  assert.deepEqual(await once(new Worker(code, { eval: true }), "message"), [42]);
});
""",
    },
)

PROJECTS["Java"] = Project(
    program="mvn",
    packages=[
        "default-jdk-headless",
        "maven",
        "junit4",
        "libsurefire-java",
        "sed",
        "libmaven-compiler-plugin-java",
        "libmaven-resources-plugin-java",
    ],
    script=f"""for name in resources compiler surefire; do
            version=$(ls -v {PLUGINS}/maven-$name-plugin | tail -1)
            sed -i "s/@$name/$version/" pom.xml
        done
        mvn --batch-mode --quiet --settings settings.xml test; cat target/surefire-reports/*.txt
        java -cp target/classes Word""",
    success="Tests run: 2, Failures: 0, Errors: 0.*żółw",
    files={
        "settings.xml": f"""<settings><mirrors><mirror><id>debian</id><mirrorOf>*</mirrorOf>
            <url>file://{MAVEN_REPOSITORY}</url></mirror></mirrors></settings>""",
        "pom.xml": """<project><modelVersion>4.0.0</modelVersion>
            <groupId>test</groupId><artifactId>word</artifactId><version>1</version>
            <properties><maven.compiler.release>17</maven.compiler.release></properties>
            <dependencies><dependency>
              <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
            </dependency></dependencies><build><plugins>"""
        + "".join(
            f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>@{name}</version></plugin>"
            for name in ["resources", "compiler", "surefire"]
        )
        + "</plugins></build></project>",
        "src/main/java/Word.java": """public class Word {
            static String word() { return "żółw"; }
            public static void main(String[] args) { System.out.println(word()); } }""",
        "src/test/java/WordTest.java": """import static org.junit.Assert.*;
        public class WordTest {
            @org.junit.Test public void letters() { assertEquals(4, Word.word().length()); }
            @org.junit.Test public void limits() {
                assertEquals(1, Runtime.getRuntime().availableProcessors());
                assertTrue(Runtime.getRuntime().maxMemory() <= 256 << 20); } }""",
    },
)

PROJECTS["Go"] = Project(
    program="go",
    packages=["golang-go"],
    script="go build -o double .; ./double; go test",
    success="42.*PASS",
    files={
        "go.mod": "module double\ngo 1.19\n",
        "main.go": """package main
import "fmt"
func double(n int) int { c := make(chan int); go func() { c <- 2 * n }(); return <-c }
func main() { fmt.Println(double(21)) }
""",
        "main_test.go": """package main
import ("runtime"; "testing")
func TestDouble(t *testing.T) { if double(2) != 4 || runtime.NumCPU() != 1 { t.Fail() } }
""",
    },
)

PROJECTS["Rust"] = Project(
    program="cargo",
    packages=["cargo"],
    script="cargo run --offline; cargo test --offline",
    success="42.*1 passed",
    files={
        "Cargo.toml": '[package]\nname = "double"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/main.rs": """use std::thread;
fn double(n: i32) -> i32 { thread::spawn(move || 2 * n).join().unwrap() }
fn main() { println!("{}", double(21)); }
#[test]
fn doubles() { assert_eq!((double(2), thread::available_parallelism().unwrap().get()), (4, 1)); }
""",
    },
)

PROJECTS["C"] = Project(
    program="cmake",
    packages=["cmake", "make"],
    script="cmake -B build; cmake --build build -j $(nproc); ctest --test-dir build",
    success="100% tests passed, 0 tests failed out of 1",
    files={
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.22)
project(double C)
find_package(Threads REQUIRED)
add_executable(double double.c)
target_link_libraries(double Threads::Threads)
enable_testing()
add_test(NAME double COMMAND double)
""",
        "double.c": """#include <pthread.h>
static void *twice(void *n) { *(int *)n *= 2; return 0; }
int main(void) {
    pthread_t thread; int n = 21;
    return pthread_create(&thread, 0, twice, &n) || pthread_join(thread, 0) || n != 42;
}
""",
    },
)


def write_wheel(root, name, source):
    (root / "simple" / name).mkdir(parents=True)
    with zipfile.ZipFile(root / f"simple/{name}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1"
        wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


def write_npm_package(root, url):
    manifest = {"name": "double", "version": "1.0.0"}
    with tarfile.open(root / "double.tgz", "w:gz") as tar:
        images.add_bytes(tar, "package/package.json", json.dumps(manifest).encode())
        images.add_bytes(tar, "package/index.js", b"module.exports = n => 2 * n;")
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/double.tgz"}}}
    (root / "npm").mkdir()
    (root / "npm/double").write_text(json.dumps({"name": "double", "versions": versions}))


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Stands in for PyPI and for npm's registry."""
    root = tmp_path_factory.mktemp("registry")
    with serving("127.0.0.2", files_in(root)) as server:
        write_wheel(root, "double", "def double(n): return 2 * n\n")
        write_wheel(root, "large", ("#" * 1023 + "\n") * 80 * 1024)
        write_npm_package(root, server.url)
        yield server


@pytest.fixture(scope="module", params=["local", "docker"])
def place(request):
    """A backend, and the settings that give it every toolchain."""
    backend = request.getfixturevalue(request.param)
    if not backend.engine:
        yield backend, {}
        return
    # Every real image has the first, and with it the locale C.UTF-8.
    packages = ["libc-bin", *(name for each in PROJECTS.values() for name in each.packages)]
    with images.imported(backend.engine, images.installed(packages)) as image:
        yield backend, {"images": [image]}


@pytest.mark.parametrize("project", PROJECTS.values(), ids=PROJECTS)
def test_a_project_is_built_and_tested(place, project, origin, serve):
    if not shutil.which(project.program, path="/usr/bin"):
        unavailable(f"this host has no {project.program}: `./dev test --all toolchains` gets it")
    backend, settings = place
    sandbox = serve(backend.policy(egress=[origin.address], memory="1g", **settings)).create()
    for name, text in project.files.items():
        sandbox.put(name, text.encode()).ok()
    variables = {"ORIGIN": origin.url, "HOST": origin.address}
    result = sandbox.exec(f"set -e; exec 2>&1; {project.script}", env=variables, timeout_ms=600_000)
    said = result["stdout"]
    assert result["exit_code"] == 0 and re.search(project.success, said, re.DOTALL), said
    assert not result.get("message")


def test_pip_installs_80_mib_under_the_default_profile(place, origin, serve):
    backend, settings = place
    sandbox = serve(backend.policy(egress=[origin.address], **settings)).create()
    index = f"--index-url {origin.url}/simple --trusted-host {origin.address}"
    sandbox.out(f"python3 -m venv v && v/bin/pip install {index} large", timeout_ms=600_000)
    assert sandbox.out("cat v/lib/*/site-packages/large.py | wc -c") == f"{80 * MIB}\n"
