"""Rules that run a Python module with the interpreter of the @venv repository."""

load("@venv//:python.bzl", "PYTHON")

def _quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def _launcher_impl(ctx):
    # The suffix keeps the launcher apart from a folder with the target's name.
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    command = [PYTHON, "-P", "-m", ctx.attr.module] + ctx.attr.module_args
    ctx.actions.expand_template(
        template = ctx.file._template,
        output = launcher,
        substitutions = {
            "%command%": " ".join([_quote(word) for word in command]),
            "%workspace%": ctx.workspace_name,
        },
        is_executable = True,
    )
    runfiles = ctx.runfiles(ctx.files.data + [ctx.file._requirements])
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_ATTRS = {
    "data": attr.label_list(allow_files = True, doc = "The sources, and the files they read."),
    "module": attr.string(mandatory = True, doc = "What to run, as for `python -m`."),
    "module_args": attr.string_list(doc = "Arguments that come before the user's."),
    "_requirements": attr.label(default = "@venv//:requirements.txt", allow_single_file = True),
    "_template": attr.label(default = "//tools:launcher.sh.tpl", allow_single_file = True),
}

venv_binary = rule(implementation = _launcher_impl, attrs = _ATTRS, executable = True)
venv_test = rule(implementation = _launcher_impl, attrs = _ATTRS, test = True)

def pytest_folders(tests, data):
    """Declares a test target for each folder of this package that holds tests.

    A target for each file would spend most of its time importing TensorFlow.

    Args:
      tests: The test files. Those outside any folder go in the target `top_level`.
      data: Everything that the tests import or read.
    """
    folders = {}
    for path in tests:
        folder = path.split("/")[0] if "/" in path else "top_level"
        folders.setdefault(folder, []).append(native.package_name() + "/" + path)

    for folder, paths in folders.items():
        venv_test(
            name = folder,
            module = "tools.bazel_pytest",
            module_args = paths,
            data = data + ["//tools:bazel_pytest.py"],
            timeout = "long",
            # Tests make network namespaces and watch process trees, as they do under `make test`.
            tags = ["no-sandbox"],
        )
