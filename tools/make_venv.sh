#!/bin/sh
# Makes or updates a virtual environment. Make and Bazel both call this.
#
#   tools/make_venv.sh VENV REQUIREMENTS [PROJECT]
#
# REQUIREMENTS is a complete lock file; PROJECT is a folder to install as editable. Returns at once
# when VENV is up to date. Set RL_SERVICE_PYTHON to choose the interpreter.
set -eu

say() { printf '%s\n' "$@" >&2; }
fail() { say "$@"; exit 2; }
has() { command -v "$1" >/dev/null 2>&1; }
version_of() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }

versions="3.11 3.13 3.12" # In order of preference: Reverb runs on 3.11 only.
is_supported() { case " $versions " in *" $(version_of "$1") "*) ;; *) return 1 ;; esac; }

[ $# -eq 2 ] || [ $# -eq 3 ] || fail "Usage: $0 VENV REQUIREMENTS [PROJECT]"
venv=$(cd "$(dirname "$1")" && pwd -P)/$(basename "$1")
requirements=$2
project=${3:-}
[ -f "$requirements" ] || fail "$requirements does not exist."

python=$venv/bin/python
installing=$venv/.installing # Holds our process id, for as long as the packages may be incomplete.
installed=$venv/.installed   # Holds the folder's path, then a checksum of what was installed.
wanted=$(echo "$venv" && cat "$requirements" ${project:+"$project/pyproject.toml"} | cksum)

# A system's upgrade can leave the environment linked to another Python than its packages are for.
is_usable() { is_supported "$python" && [ -d "$venv/lib/python$(version_of "$python")" ]; }

check_chosen_python() {
    is_supported "$RL_SERVICE_PYTHON" ||
        fail "RL_SERVICE_PYTHON=$RL_SERVICE_PYTHON is not Python 3.11, 3.12 or 3.13."
    if [ ! -f "$installing" ] && is_usable &&
        [ "$(version_of "$python")" != "$(version_of "$RL_SERVICE_PYTHON")" ]; then
        fail "$venv has Python $(version_of "$python"), unlike RL_SERVICE_PYTHON." \
            "Remove that folder, or unset the variable."
    fi
}

find_python() {
    for version in $versions; do
        for name in "python$version" python3 python; do
            if [ "$(version_of "$name")" = "$version" ]; then
                echo "$name"
                return
            fi
        done
    done
    fail "Python 3.11, 3.12 or 3.13 was not found. Either:" \
        "  install uv, which fetches one:  pipx install uv    (macOS: brew install uv)" \
        "  or install one yourself:        apt install python3.11-venv" \
        "                                  (macOS: brew install python@3.11)" \
        "  or name one that you have:      export RL_SERVICE_PYTHON=/path/to/python"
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
        if [ "$(head -n 1 "$installed")" = "$venv" ] && is_usable; then return; fi
        say "$venv was moved, or its interpreter has changed; starting again."
    elif [ ! -d "$venv" ] || [ -z "$(ls -A "$venv")" ] || is_usable; then
        return
    else
        fail "$venv exists and is not an environment of Python 3.11, 3.12 or 3.13. Move or remove it."
    fi
    # The marker goes last, so that an interrupted removal is recognised too.
    echo $$ >"$installing"
    find "$venv/" -mindepth 1 -maxdepth 1 ! -name .installing -exec rm -rf {} +
}

create_with_uv() { uv venv --quiet --seed --allow-existing --no-project --python "$1" "$venv"; }

create() {
    if [ -z "${RL_SERVICE_PYTHON:-}" ] && has uv; then
        create_with_uv 3.11 && return # uv finds one, or downloads it.
        say "uv could not get Python 3.11; looking for a later one."
    fi
    interpreter=${RL_SERVICE_PYTHON:-$(find_python)}
    if has uv; then
        create_with_uv "$interpreter"
    else
        "$interpreter" -m venv "$venv" || fail "$interpreter cannot make environments:" \
            "  apt install python$(version_of "$interpreter")-venv"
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

[ -z "${RL_SERVICE_PYTHON:-}" ] || check_chosen_python
if [ ! -f "$installing" ] && is_usable && [ "$(cat "$installed" 2>/dev/null)" = "$wanted" ]; then
    exit 0
fi

discard_if_broken
mkdir -p "$venv"
echo $$ >"$installing"
[ -x "$python" ] || create
say "Installing $(basename "$requirements") into $venv (Python $(version_of "$python"))." \
    "This can take a few minutes."
install --requirement "$requirements"
echo "$venv" >"$installed"
rm "$installing" # A failure from here on is no reason to install the packages again.
[ -z "$project" ] || install --editable "$project"
echo "$wanted" >"$installed"
