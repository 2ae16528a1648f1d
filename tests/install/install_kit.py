"""What the tests of installing share."""

import os
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]


def python(program, *folders, **variables):
    """Runs a program that finds the checkout, and the packages in `folders` before any others."""
    path = os.pathsep.join(map(str, [*folders, ROOT]))
    return subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
    )


def applicable(lines, version, system="linux", machine="x86_64"):
    """The requirements among `lines` that hold there, as version ranges by name."""
    there = {
        "python_version": version,
        "python_full_version": f"{version}.0",
        "sys_platform": system,
        "platform_machine": machine,
    }
    requirements = [Requirement(line) for line in lines if line[:1].isalpha()]
    return {r.name: r.specifier for r in requirements if not r.marker or r.marker.evaluate(there)}
