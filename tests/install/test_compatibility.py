"""Environments that would fail late are mended, or refused at once."""

import sys

import pytest
from install_kit import python

on_old_tensorflow = pytest.mark.skipif(sys.version_info >= (3, 12), reason="TensorFlow 2.15 only")


@pytest.fixture
def newer_typing_extensions(tmp_path):
    """Only its label. test_install.py trains and exports beside the real one."""
    folder = tmp_path / "typing_extensions-4.16.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: typing_extensions\nVersion: 4.16.0\n")
    return tmp_path


@on_old_tensorflow
def test_proxies_can_be_inspected_and_no_variable_is_left(newer_typing_extensions):
    program = """
import inspect, os, rl_service, wrapt
class Proxy(wrapt.ObjectProxy): pass
print(inspect.getattr_static(Proxy({}), "absent", "fine"), "WRAPT_DISABLE_EXTENSIONS" in os.environ)
"""
    done = python(program, newer_typing_extensions)
    assert done.stdout == "fine False\n", done.stderr


@on_old_tensorflow
def test_when_it_is_too_late_to_mend_training_is_refused(newer_typing_extensions):
    done = python("import wrapt; from rl_service import train", newer_typing_extensions)
    assert "UsageError" in done.stderr and "WRAPT_DISABLE_EXTENSIONS=true" in done.stderr


def test_without_tf_agents_the_command_to_install_it_is_given(run_dir):
    done = python(f"""
import sys
sys.modules["tf_agents"] = None
sys.argv[1:] = ["train", "--agent=sac", "--run_dir={run_dir}"]
from rl_service.cli.main import main
main()
""")
    assert done.returncode == 2 and not run_dir.exists()
    assert done.stderr.endswith("-m pip install --no-deps tf-agents==0.19.0\n")
