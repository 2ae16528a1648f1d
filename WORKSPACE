workspace(name = "rl_service")

load("//tools:venv.bzl", "python_venv")

python_venv(
    name = "venv",
    requirements = "//:requirements.txt",
)
