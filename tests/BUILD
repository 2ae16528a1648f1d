load("//tools:python.bzl", "pytest_folders")

# A target for each folder: //tests:replay, //tests:storage, ...
pytest_folders(
    data = glob(
        ["**"],
        exclude = [
            "BUILD",
            "**/__pycache__/**",
        ],
    ) + [
        "//:test_data",
        "//rl_service:package",
    ],
    tests = glob(["**/test_*.py"]),
)
