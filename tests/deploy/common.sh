# shellcheck shell=bash
# Sourced by each deployment test, at the project's root.
source scripts/packages.sh

base=berth-test-base
# shellcheck disable=SC2034 # for the tests
packages=$(realpath "${CARGO_TARGET_DIR:-target}/package")
work=$(mktemp -d)
network=berth-test-$$

say() { printf '\n== %s\n' "$*"; }
fail() {
    echo "FAILED: $*" >&2
    exit 1
}
# Tries a command each second, for three minutes.
eventually() {
    for _ in $(seq 180); do
        "$@" >/dev/null 2>&1 && return
        sleep 1
    done
    "$@" || fail "$*"
}
# The output of the command that follows must match the pattern.
expect() {
    local pattern=$1 output
    shift
    output=$("$@") || fail "$*: $output"
    grep -Eq -- "$pattern" <<<"$output" || fail "$* gave '$output', which does not match '$pattern'"
}

# Debian, from the mirror that this host uses, with systemd and what Ansible needs. No image is pulled.
make_base() {
    docker image inspect "$base" >/dev/null 2>&1 && return
    need_commands debootstrap:debootstrap
    local suite mirror
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt's own notation
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" | sed -n 1p)
    say "Making the image $base"
    debootstrap --variant minbase --include systemd,dbus,openssh-server,python3,python3-apt,procps \
        "$suite" "$work/root" "$mirror" >/dev/null
    rm -f "$work/root/var/cache/apt/archives"/*.deb
    : >"$work/root/etc/machine-id"
    tar --create --directory "$work/root" . | docker import - "$base" >/dev/null
    rm -rf "$work/root"
}

# A bare host that runs systemd, with one ordinary user. It sees only its own part of each cgroup hierarchy.
start_host() {
    docker network inspect "$network" >/dev/null 2>&1 || docker network create --internal "$network" >/dev/null
    docker run --detach --name "$network-$1" --hostname "$1" --network "$network" --network-alias "$1" \
        --label "$network" --env container=docker --cgroupns private --cap-add SYS_ADMIN \
        --security-opt apparmor=unconfined --tmpfs /run --tmpfs /run/lock "$base" sh -c '
            findmnt --list --noheadings --output TARGET --types cgroup,cgroup2 | xargs -n1 mount -o remount,bind,rw
            useradd --create-home --uid 1500 ana
            exec /lib/systemd/systemd' >/dev/null
}

on() {
    local host=$1
    shift
    docker exec --interactive "$network-$host" "$@"
}

remove_hosts() {
    docker ps --all --quiet --filter "label=$network" | xargs --no-run-if-empty docker rm --force >/dev/null
    docker network ls --quiet --filter "name=^$network\$" | xargs --no-run-if-empty docker network rm >/dev/null
    rm -rf "$work"
}
