"""Other Pythons for simulators to run in. Those that need an install are kept between runs."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import filelock
import numpy as np
import pytest

CACHE = Path(os.environ.get("RL_SERVICE_TEST_CACHE", "~/.cache/rl-service-tests")).expanduser()
PLANTS = Path(__file__).with_name("plants.py")


def bare_environment(folder, with_numpy=True):
    """This Python, with no package but NumPy. It needs no install."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*") if with_numpy else ():
        (packages / part.name).symlink_to(part)
    return folder


def find_python(version):
    """Skips the test if this machine has none of that version."""
    if given := os.environ.get(f"RL_SERVICE_TEST_PYTHON_{version.replace('.', '_')}"):
        return given
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for python in filter(None, found):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:  # not a shim
            return str(python)
    pytest.skip(f"there is no Python {version}")


def installed(name, version, *packages):
    """The folder of an environment with those packages. Delete it to get their latest releases."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(CACHE / f"{name}.lock"):
        if not ((folder / "installed").exists() and (folder / "bin/python").exists()):
            python = find_python(version) if version else sys.executable
            subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
            install = [folder / "bin/python", "-m", "pip", "install", "--quiet", *packages]
            subprocess.run(install, check=True, env=without_python_path())
            (folder / "installed").touch()
    return folder


def without_python_path():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
