load("//tools:python.bzl", "venv_binary")

package(default_visibility = ["//visibility:public"])

COMMANDS = [
    "check-env",
    "compare",
    "evaluate",
    "export-policy",
    "export-replay",
    "generate-configs",
    "import-replay",
    "inspect",
    "plot",
    "populate",
    "train",
    "tune",
]

filegroup(
    name = "package",
    srcs = glob(
        ["**"],
        exclude = [
            "BUILD",
            "**/__pycache__/**",
        ],
    ) + ["//:configs"],
)

[
    venv_binary(
        name = command.replace("-", "_"),
        data = [":package"],
        module = "rl_service",
        module_args = [command],
    )
    for command in COMMANDS
]
