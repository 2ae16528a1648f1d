#!/bin/sh
# Checks that on each supported platform and Python the lock has wheels, and lacks no package.
set -eu
export MACOSX_DEPLOYMENT_TARGET=14.0

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
# TF-Agents is left out, since its pins hold on Python 3.11 only.
grep -v '^tf-agents==' requirements.txt >"$scratch/lock.txt"

# gym is the one dependency without a wheel, and it is pure Python.
resolve() {
    uv pip compile --quiet --no-header --no-annotate --only-binary=:all: --no-binary=gym \
        --python-platform="$platform" --python-version="$version" "$scratch/lock.txt" "$@"
}

for platform in x86_64-manylinux_2_35 aarch64-manylinux_2_35 aarch64-apple-darwin; do
    for version in 3.11 3.12 3.13; do
        echo "$platform, Python $version"
        resolve --no-deps >"$scratch/locked"
        resolve >"$scratch/needed"
        diff "$scratch/locked" "$scratch/needed"
    done
done
