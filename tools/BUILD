exports_files([
    "bazel_pytest.py",
    "launcher.sh.tpl",
    "make_venv.sh",
    "options_reference.py",
])
