#!/bin/bash
# Installs Berth in each way that the manual gives, away from the checkout, and runs a GPU job under `berth dev --demo`.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/common.sh
exec </dev/null
trap remove_hosts EXIT

# shellcheck disable=SC2016 # the host's shell expands it
demo='cd; berth dev --demo >dev.log 2>&1 & cluster=$!
for _ in $(seq 300); do berth --dev nodes >/dev/null 2>&1 && break; sleep 0.2; done
berth run -g 1 printenv CUDA_VISIBLE_DEVICES || cat dev.log; kill $cluster; wait'
runs_the_demo() { expect '^GPU-' docker exec --user ana "$network-$1" bash -c "$demo"; }

make_base
say "From the .deb"
start_host deb
docker cp "$packages"/*.deb "$network-deb:/root/berth.deb"
on deb dpkg --install /root/berth.deb >/dev/null
runs_the_demo deb
expect '^\.TH' on deb zcat /usr/share/man/man1/berth-{controller,cluster-init}.1.gz
expect _berth on deb bash -c 'source /usr/share/bash-completion/completions/berth && complete -p berth'

say "From the tarball"
start_host tar
on tar tar --extract --gzip --strip-components 1 --directory /usr/local <"$(echo "$packages"/*.tar.gz)"
runs_the_demo tar
eventually on tar systemctl daemon-reload
on tar systemd-sysusers
on tar systemd-analyze verify --man=false berth-{controller,agent,login-node}.service
on tar id berth

say "From a git URL"
BERTH_SELF_CONTAINED=1 scripts/cargo install --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" berth \
    --root "$work/cargo" --target-dir "$(dirname "$packages")"
start_host git
docker cp "$work/cargo/bin/berth" "$network-git:/usr/local/bin/"
runs_the_demo git
