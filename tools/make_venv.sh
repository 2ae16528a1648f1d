#!/bin/sh
# Makes or updates a Python 3.11 virtual environment. Make and Bazel both call this.
#
#   tools/make_venv.sh VENV REQUIREMENTS [PROJECT]
#
# REQUIREMENTS is a complete lock file; PROJECT is a folder to install as editable. Returns at once
# when VENV is up to date. Set RL_SERVICE_PYTHON to choose the interpreter.
set -eu

say() { printf '%s\n' "$@" >&2; }
fail() { say "$@"; exit 2; }
has() { command -v "$1" >/dev/null 2>&1; }
is_python_311() { "$1" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null; }

[ $# -eq 2 ] || [ $# -eq 3 ] || fail "Usage: $0 VENV REQUIREMENTS [PROJECT]"
venv=$(cd "$(dirname "$1")" && pwd -P)/$(basename "$1")
requirements=$2
project=${3:-}
[ -f "$requirements" ] || fail "$requirements does not exist."

python=$venv/bin/python
installing=$venv/.installing # Holds our process id, for as long as the packages may be incomplete.
installed=$venv/.installed   # Holds the folder's path, then a checksum of what was installed.
wanted=$(echo "$venv" && cat "$requirements" ${project:+"$project/pyproject.toml"} | cksum)

find_python() {
    if [ -n "${RL_SERVICE_PYTHON:-}" ]; then
        is_python_311 "$RL_SERVICE_PYTHON" ||
            fail "RL_SERVICE_PYTHON=$RL_SERVICE_PYTHON is not a Python 3.11 interpreter."
        echo "$RL_SERVICE_PYTHON"
    elif has uv; then
        echo 3.11 # uv finds one, or downloads it.
    elif is_python_311 python3.11; then
        echo python3.11
    elif is_python_311 python3; then
        echo python3
    else
        fail "Python 3.11 was not found, and TensorFlow 2.15 runs on nothing newer. Either:" \
            "  install uv, which fetches it:  pipx install uv    (macOS: brew install uv)" \
            "  or install it yourself:        apt install python3.11-venv" \
            "                                 (macOS: brew install python@3.11)" \
            "  or name one that you have:     export RL_SERVICE_PYTHON=/path/to/python3.11"
    fi
}

# Removes an environment of ours that cannot be mended in place. Any other folder is left alone.
discard_if_broken() {
    if [ -f "$installing" ]; then
        owner=$(cat "$installing")
        if [ "$owner" != $$ ] && kill -0 "$owner" 2>/dev/null; then
            fail "Process $owner is installing into $venv. Wait for it, or remove that folder."
        fi
        say "The last install into $venv did not finish; starting again."
    elif [ -f "$installed" ]; then
        if [ "$(head -n 1 "$installed")" = "$venv" ] && is_python_311 "$python"; then return; fi
        say "$venv was moved, or its interpreter is gone; starting again."
    elif [ ! -d "$venv" ] || [ -z "$(ls -A "$venv")" ] || is_python_311 "$python"; then
        return
    else
        fail "$venv exists and is not a Python 3.11 environment. Move or remove it."
    fi
    # The marker goes last, so that an interrupted removal is recognised too.
    echo $$ >"$installing"
    find "$venv/" -mindepth 1 -maxdepth 1 ! -name .installing -exec rm -rf {} +
}

create() {
    if has uv; then
        uv venv --quiet --seed --allow-existing --no-project --python "$1" "$venv"
    else
        "$1" -m venv "$venv" || fail "$1 cannot make environments: apt install python3.11-venv"
    fi
}

# Without compiled bytecode, importing TensorFlow takes three times as long. pip always compiles.
install() {
    if has uv; then
        uv pip install --quiet --no-deps --compile-bytecode --python "$python" "$@"
    else
        "$python" -m pip install --quiet --no-deps --disable-pip-version-check "$@"
    fi
}

if [ ! -f "$installing" ] && [ -x "$python" ] && [ "$(cat "$installed" 2>/dev/null)" = "$wanted" ]
then
    exit 0
fi

interpreter=$(find_python)
discard_if_broken
say "Installing $(basename "$requirements") into $venv; this can take a few minutes."
mkdir -p "$venv"
echo $$ >"$installing"
[ -x "$python" ] || create "$interpreter"
install --requirement "$requirements"
echo "$venv" >"$installed"
rm "$installing" # A failure from here on is no reason to install the packages again.
[ -z "$project" ] || install --editable "$project"
echo "$wanted" >"$installed"
