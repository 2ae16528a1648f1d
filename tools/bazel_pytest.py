"""Runs pytest the way `bazel test` expects, on the tests that are not marked slow."""

import os
import sys

import pytest


def main(arguments: list[str]) -> int:
    options = ["-m", "not slow", "-p", "no:cacheprovider"]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options += ["--junitxml", report]
    if expression := os.environ.get("TESTBRIDGE_TEST_ONLY"):  # Bazel's --test_filter
        options += ["-k", expression]
    status = pytest.main([*options, *arguments])
    # A folder may hold only slow tests, or none that the filter matches.
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else int(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
