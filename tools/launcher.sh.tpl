#!/bin/sh
# Expanded by tools/python.bzl.
set -eu

if [ -d "$0.runfiles" ]; then runfiles=$0.runfiles; else runfiles=$TEST_SRCDIR; fi
root=$(cd "$runfiles/%workspace%" && pwd)

# In the environment, so that worker processes find the package too.
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}"

# Under `bazel run`, a relative path means the folder where the user typed the command.
if [ -z "${TEST_SRCDIR:-}" ]; then cd "${BUILD_WORKING_DIRECTORY:-.}"; fi

# With exec, signals reach Python and its exit status is ours.
exec %command% "$@"
