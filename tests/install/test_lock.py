"""What the lock installs on each platform."""

import tomllib

import pytest
from install_kit import ROOT, applicable

LOCK = (ROOT / "requirements.txt").read_text().splitlines()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLATFORMS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64")]


def pins(*where):
    return {name: str(pin).removeprefix("==") for name, pin in applicable(LOCK, *where).items()}


@pytest.mark.parametrize("platform", PLATFORMS, ids="-".join)
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_lock_meets_every_requirement(version, platform):
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    locked = pins(version, *platform)
    for lines in (PROJECT["dependencies"], extras):
        for name, allowed in applicable(lines, version, *platform).items():
            assert locked[name] in allowed, name
    assert "tf-agents" in locked
    assert ("dm-reverb" in locked) == ((version, *platform) == ("3.11", "linux", "x86_64"))


def test_linux_arm64_gets_the_package_that_holds_tensorflows_code():
    locked = pins("3.11", "linux", "aarch64")
    assert locked["tensorflow-cpu-aws"] == locked["tensorflow"]
    assert "tensorflow-cpu-aws" not in pins("3.11", "darwin", "arm64")


@pytest.mark.parametrize("name", ["requirements.txt", "requirements-lint.txt"])
def test_no_lock_says_where_to_download_from(name):
    text = (ROOT / name).read_text()
    assert "://" not in text and "--index" not in text and "--find-links" not in text
