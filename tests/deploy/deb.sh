#!/bin/bash
# Takes the package's scripts through dpkg, on a host that runs systemd. A stand-in is the program, so nothing is built.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/common.sh
exec </dev/null
trap remove_hosts EXIT

# The last commit of release 0.1.0.
first_release=0cd030e

# Packages the files under $2/deploy as version $1.
package() {
    local tree=$work/tree-$1
    install -D /dev/stdin "$tree/usr/bin/berth" <<'END'
#!/usr/bin/python3
import os, signal, socket, sys
if os.path.exists(f"/etc/berth/{sys.argv[1]}.broken"):
    sys.exit(2)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 5, 5)
while True:
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1\nWATCHDOG=1", os.environ["NOTIFY_SOCKET"])
    signal.pause()
END
    install -Dm644 -t "$tree/usr/lib/systemd/system" "$2"/deploy/systemd/*.service
    install -Dm644 "$2/deploy/systemd/sysusers.conf" "$tree/usr/lib/sysusers.d/berth.conf"
    install -D -t "$tree/DEBIAN" "$2"/deploy/debian/p*
    mkdir -p "$tree/etc/berth"
    VERSION=$1 ARCHITECTURE=all SIZE=1 LIBRARIES=python3 envsubst <"$2/deploy/debian/control" >"$tree/DEBIAN/control"
    dpkg-deb --build --root-owner-group -Znone "$tree" "$work/$1.deb" >/dev/null
    docker cp --quiet "$work/$1.deb" "$network-host:/root/"
}
install_version() {
    on host dpkg --install "/root/$1.deb" >/dev/null
    expect '^Status: install ok installed' on host dpkg --status berth
}
property() { on host systemctl show --value --property "$2" "berth-$1"; }
# The unit, whether it is enabled, and whether it runs.
is() { expect "^$2 $3\$" echo "$(property "$1" UnitFileState) $(property "$1" ActiveState)"; }
links() { on host find /etc/systemd/system -name 'berth-*'; }

need_commands envsubst:gettext-base
make_base
start_host host
eventually on host systemctl is-active ssh
mkdir "$work/old"
git archive "$first_release" deploy | tar --extract --directory "$work/old"
package 1 "$work/old"
package 2 .

say "A first install starts and enables nothing"
install_version 2
for unit in controller agent login-node; do is "$unit" disabled inactive; done
on host dpkg --purge berth >/dev/null

say "An upgrade from the first release's package restarts what runs, and nothing else"
install_version 1
on host systemctl enable --quiet --now berth-controller
on host systemctl enable --quiet berth-login-node
on host systemctl start berth-agent
before=$(property controller MainPID)
install_version 2
[ "$(property controller MainPID)" != "$before" ] || fail "the old controller still runs"
is controller enabled active
is agent disabled active
is login-node enabled inactive

say "policy-rc.d is obeyed"
printf '#!/bin/sh\nexit 101\n' | on host install /dev/stdin /usr/sbin/policy-rc.d
before=$(property controller MainPID)
install_version 2
on host dpkg --remove berth >/dev/null
install_version 2
expect "^$before\$" property controller MainPID
is login-node enabled inactive
on host rm /usr/sbin/policy-rc.d

say "A daemon that fails to restart leaves the package configured, and the others restarted"
on host touch /etc/berth/controller.broken
before=$(property agent MainPID)
install_version 2
is controller enabled failed
[ "$(property agent MainPID)" != "$before" ] || fail "the old agent still runs"
on host rm /etc/berth/controller.broken
on host systemctl start berth-controller

say "A removal stops the daemons, and a reinstall starts those that were enabled"
on host dpkg --remove berth >/dev/null
for unit in controller agent; do expect '^inactive$' property "$unit" ActiveState; done
install_version 2
is controller enabled active
is agent disabled inactive

say "A purge leaves no link, and keeps the data"
on host touch /var/lib/berth/controller/ledger /etc/berth/controller.toml
on host dpkg --purge berth >/dev/null 2>&1
[ -z "$(links)" ] || fail "$(links)"
on host ls /var/lib/berth/controller/ledger /etc/berth/controller.toml >/dev/null
