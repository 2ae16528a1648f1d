"""A repository that holds a Python virtual environment, made by the script that Make uses."""

def _python_venv_impl(ctx):
    # Resolving the labels also makes Bazel fetch again when either file changes.
    script = ctx.path(ctx.attr._script)
    requirements = ctx.path(ctx.attr.requirements)

    ctx.report_progress("Installing the Python requirements")
    result = ctx.execute([script, ctx.path("env"), requirements], timeout = 3600)
    if result.return_code != 0:
        fail("Could not make the Python environment:\n" + result.stdout + result.stderr)

    # Targets depend on this copy, so that cached test results do not outlive a change of version.
    ctx.file("requirements.txt", ctx.read(requirements), executable = False)
    ctx.file("BUILD", 'exports_files(["requirements.txt"])\n', executable = False)
    ctx.file("python.bzl", "PYTHON = %r\n" % str(ctx.path("env/bin/python")), executable = False)

python_venv = repository_rule(
    implementation = _python_venv_impl,
    doc = "Installs a lock file. `PYTHON` in the repository's python.bzl is the interpreter.",
    attrs = {
        "requirements": attr.label(mandatory = True, allow_single_file = True),
        "_script": attr.label(default = "//tools:make_venv.sh"),
    },
    environ = ["RL_SERVICE_PYTHON"],
)
