"""Every command in the README, as it stands there; and every link in the manual."""

import json
import os
import re
import tarfile

import pytest

from rig import images
from rig.debian import README_BLOCKS, run
from rig.engine import needed, private_engine
from rig.host import BIN, ROOT, environment
from rig.server import hashed

# test_install.py runs the second.
START, _, USE, SERVE = README_BLOCKS


@pytest.mark.packages
def test_the_first_two_commands():
    """The suite within the suite is cut down to one test."""
    variables = {key: value for key, value in environment().items() if "PYTEST" not in key}
    variables["PYTEST_ADDOPTS"] = "tests/system/test_readme.py -k links_lead"
    said = run("bash", "-ec", START, cwd=ROOT, env=variables)
    assert said.startswith("42\n") and "1 passed" in said


@pytest.fixture
def project(folder):
    (folder / "docs").mkdir()
    (folder / "docs/page").write_text("a line\n")
    (folder / "Makefile").write_text("test:\n\tmkdir -p dist; echo tested | tee dist/$$$$\n")
    run("chown", "-R", "4321", folder)
    return folder


def in_a_network_of_its_own(script, folder, **more):
    """So that the usual port is free, and no name leads anywhere."""
    variables = environment(PATH=f"{BIN}:{os.environ['PATH']}", **more)
    command = ["unshare", "--net", "bash", "-ec", f"ip link set lo up\n{script}"]
    return run(*command, cwd=folder, env=variables)


@pytest.mark.root
@pytest.mark.packages
@pytest.mark.docker
def test_the_commands_that_need_no_server(project):
    with (
        needed(private_engine(), "the README's image cannot be made") as engine,
        images.imported(engine, images.debian, name="python:3.12-slim"),
    ):
        said = in_a_network_of_its_own(USE, project, DOCKER_HOST=f"unix://{engine.socket}")
    assert said.count("\ntested\n") == 2 and "Python 3." in said and " 0 failed" in said
    assert list((project / "dist").iterdir())


@pytest.mark.root
@pytest.mark.packages
def test_the_commands_of_a_server(project):
    patiently = "until curl -s 127.0.0.1:7420/health; do sleep 0.1; done"
    script = "trap 'kill $!; wait' EXIT\n" + SERVE.replace("\n", f"\n{patiently}\n", 1)
    said = in_a_network_of_its_own(script, project)
    assert "\npage\n" in said and "1 docs/page" in said


@pytest.mark.root
@pytest.mark.packages
def test_the_agent_platforms_guide(folder):
    """Its image has this machine's Python, whose pip finds both packages installed."""
    page = (ROOT / "docs/platform.md").read_text()
    [policy], (serve, *steps) = (
        re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ["yaml", "sh"]
    )
    policy = policy.replace("sha256:HASH", hashed("KEY")) + f"state_dir: {folder}/state\n"
    (folder / "policy.yaml").write_text(policy)
    with tarfile.open(folder / "image.tar", "w") as tar:
        images.installed(["python3-pip", "python3-ipykernel", "python3-pandas"])(tar)
        images.add_bytes(tar, "etc/pip.conf", b"[global]\nbreak-system-packages = true\n")
    script = [
        "cordon image import --policy policy.yaml python:3.12-slim image.tar",
        f"trap 'kill $!; wait' EXIT; {serve.strip()} &",
        "until curl -s 127.0.0.1:7420/health; do sleep 0.1; done",
    ]
    said = in_a_network_of_its_own("\n".join(script + steps), folder)
    replies = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
    assert {each["exit_code"] for each in replies if "exit_code" in each} == {0}, said
    assert [each["name"] for each in replies if "size_bytes" in each] == ["base", "best"]
    assert '"name":"prices.csv"' in said and "<td>16.0" in said
    assert replies[-1]["stdout"] == "5.0\n"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_manuals_links_lead_somewhere():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )
        assert page.name in pages[0].read_text() or page == pages[0]
