"""The package installs and trains away from the checkout, with no extras: the path on macOS."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
SHORT_RUN = ["--train_steps=50", "--warmup_steps=300", "--eval_episodes=1", "--run_dir=run"]


def run(*command, cwd):
    """Runs a command with nothing of this checkout on its Python path, and returns its stdout."""
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1800
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it stands, uncommitted changes included."""
    copy = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run("git", *settings, *command, cwd=copy)
    return copy


@pytest.fixture
def python(tmp_path):
    """The interpreter of an empty environment, which is removed afterwards: it takes gigabytes."""
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    yield tmp_path / "venv/bin/python"
    shutil.rmtree(tmp_path / "venv")


def assert_trains_without_reverb(python, folder, *flags):
    absent = "import importlib.util; assert importlib.util.find_spec('reverb') is None"
    run(python, "-c", absent, cwd=folder)
    run(python.with_name("rl-service"), "train", *flags, *SHORT_RUN, cwd=folder)
    output = run(python, "-m", "rl_service", "inspect", "--run_dir=run", "--json", cwd=folder)
    report = json.loads(output)
    assert (report["state"], report["train_step"]) == ("finished", 50)
    assert report["replay"]["backend"] == "tf_uniform"


def test_a_wheel_carries_the_presets_and_trains_one_by_name(repository, python, tmp_path):
    run(python, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    presets = {f"rl_service/presets/{path.name}" for path in ROOT.glob("configs/*.yaml")}
    assert presets and presets <= packed

    run(python, "-m", "pip", "install", wheel, cwd=tmp_path)
    assert_trains_without_reverb(python, tmp_path, "--config=sac_pendulum")


def test_a_git_url_installs_and_trains(repository, python, tmp_path):
    # The wheel went through pip, so with uv at hand both resolvers are covered.
    if shutil.which("uv"):
        install = ["uv", "pip", "install", "--python", python]
    else:
        install = [python, "-m", "pip", "install"]
    run(*install, f"git+{repository.as_uri()}", cwd=tmp_path)
    assert_trains_without_reverb(python, tmp_path, "--agent=ddpg")
