"""Which Python tools/make_venv.sh takes, on a machine without uv."""

import shutil
import subprocess

import pytest
from install_kit import ROOT

# Says its version, makes an "environment" that links back to it, and takes any pip command.
STAND_IN = """#!/bin/sh
case "$1 $2" in
-c*) echo {version} ;;
"-m venv") mkdir -p "$3/bin" "$3/lib/python{version}" && ln -s "$0" "$3/bin/python" ;;
esac
"""
TOOLS = ["basename", "cat", "cksum", "dirname", "find", "head", "ln", "ls", "mkdir", "rm"]


class Machine:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        (folder / "lock.txt").touch()

    def add(self, pythons):
        for name, version in pythons.items():
            (self.bin / name).write_text(STAND_IN.format(version=version))
            (self.bin / name).chmod(0o755)

    def make(self, **variables):
        command = [ROOT / "tools/make_venv.sh", "env", "lock.txt"]
        variables["PATH"] = str(self.bin)
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )

    def made(self):
        return [path.name for path in self.folder.glob("env/lib/*")]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("pythons", "taken"),
    [
        ({"python3": "3.12"}, "3.12"),
        ({"python": "3.13"}, "3.13"),
        ({"python3": "3.12", "python3.13": "3.13"}, "3.13"),
        ({"python3": "3.14", "python3.12": "3.12"}, "3.12"),
        ({"python3": "3.13", "python3.13": "3.13", "python3.11": "3.11"}, "3.11"),
    ],
)
def test_it_takes_3_11_or_else_the_newest_supported(machine, pythons, taken):
    machine.add(pythons)
    assert machine.make().returncode == 0
    assert machine.made() == [f"python{taken}"]
    assert machine.make().stderr == ""


def test_with_no_supported_python_it_says_how_to_get_one_and_works_once_there_is(machine):
    machine.add({"python3": "3.10"})
    done = machine.make()
    assert done.returncode == 2 and "3.11, 3.12 or 3.13 was not found" in done.stderr
    machine.add({"python3.12": "3.12"})
    assert machine.make().returncode == 0


def test_a_named_python_wins_but_never_costs_an_environment(machine):
    machine.add({"python3.11": "3.11", "python3.13": "3.13"})
    assert machine.make(RL_SERVICE_PYTHON="python3.13").returncode == 0
    done = machine.make(RL_SERVICE_PYTHON="python3.11")
    assert done.returncode == 2 and "has Python 3.13" in done.stderr
    assert machine.made() == ["python3.13"]


def test_after_the_systems_python_is_upgraded_it_starts_again(machine):
    for version in ("3.12", "3.13"):
        machine.add({"python3": version})
        assert machine.make().returncode == 0
        assert machine.made() == [f"python{version}"]
