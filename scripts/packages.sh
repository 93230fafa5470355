# shellcheck shell=bash
# Sourced by the other scripts.

# Installs Debian or Ubuntu packages, saying which.
install_packages() {
    [ $# -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages, then try again: $*" >&2
        return 1
    fi
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    echo "Installing with apt-get: $*" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "$@" >/dev/null
}

# Takes COMMAND:PACKAGE pairs, and installs the package of each command that is missing.
need_commands() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    install_packages "${missing[@]}"
}

# Makes the folder $1 an environment with the conda-forge package $2. Fails if there is no conda.
conda_forge() {
    local conda
    conda=$(command -v micromamba mamba conda | head -n 1)
    [ -n "$conda" ] || return 1
    echo "Installing $2 from conda-forge into $1" >&2
    rm -rf "$1"
    "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2
}

# Makes the folder $1 an environment with the PyPI packages that the file $2 lists, unless it is one already.
pypi() {
    cmp -s "$2" "$1/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    echo "Installing from PyPI into $1: $(xargs <"$2")" >&2
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2" >&2
    cp "$2" "$1/requirements.txt"
}

cache=${BERTH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/berth}
mkdir -p "$cache"
