#!/bin/bash
# Installs the .deb on fresh hosts by the Ansible role, and then does an operator's chores while a user runs jobs.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/common.sh
exec </dev/null

hosts=(ctl1 ctl2 ctl3 ctl4 gpu01 gpu02 login1)
finish() {
    [ $? = 0 ] || for host in "${hosts[@]}"; do on "$host" journalctl --unit 'berth-*' --lines 20 --no-pager || true; done
    remove_hosts
}
trap finish EXIT

operator() { on ctl1 berth "$@"; }
as_ana() { docker exec --user ana --workdir /home/ana "$network-login1" "$@"; }
leader() { operator cluster status --json | jq -r '.leader | split(":")[0]'; }
is_whole() { operator cluster status --json | jq -e '[.members[] | select(.reachable and .role != "learner")] | length == 3'; }
nodes_are_up() { operator nodes --json | jq -e '[.. | objects | select(.state? == "up")] | length == 2'; }
property() { on "$1" systemctl show --value --property "$3" "$2"; }
play() {
    ANSIBLE_HOST_KEY_CHECKING=false ANSIBLE_PIPELINING=true ANSIBLE_SSH_ARGS='-o UserKnownHostsFile=/dev/null' \
        ansible-playbook --inventory "$work/inventory.ini" --private-key "$work/key" --user root \
        --extra-vars "berth_package=$1" deploy/ansible/site.yml >"$work/play" 2>&1 || fail "$(cat "$work/play")"
    sed -n '/PLAY RECAP/,$p' "$work/play"
}
# Runs block $2 under the heading $1 of the manual, on the hosts that its comments name. $3 takes the place of ctl2.
follow() {
    local line host output places=() token=
    while read -r -u 3 line; do
        case $line in
        '') ;;
        '# On every controller:') places=(ctl1 ctl2 ctl3) ;;
        '# On '*) places=("${line:5:-1}") ;;
        *) for host in "${places[@]}"; do
            output=$(on "$host" bash -ec "cd; ${line/TOKEN/$token}") || fail "on $host: $line"
            [[ $output != berth1.* ]] || token=$output
        done ;;
        esac
    done 3< <(awk -v heading="### $1" -v wanted="$2" '
        /^##/ { inside = $0 == heading } /^```/ { block += inside; next } inside && block == 2 * wanted - 1' \
        docs/operations.md | sed "s/ctl2/$3/")
    [ ${#places[@]} -gt 0 ] || fail "the manual has no block $2 under $1"
}
# Lets some more jobs through, so that each chore meets the load.
rounds() { on login1 sh -c 'wc -l </home/ana/rounds'; }
has_done() { [ "$(rounds)" -ge "$1" ]; }
work_goes_on() { eventually has_done $(($(rounds) + 3)); }

need_commands jq:jq ssh:openssh-client
make_base
say "Fresh hosts"
ssh-keygen -q -t ed25519 -N '' -f "$work/key"
cp deploy/ansible/inventory.ini "$work"
echo '[addresses]' >>"$work/inventory.ini"
for host in "${hosts[@]}"; do
    start_host "$host"
    on "$host" install -Dm600 /dev/stdin /root/.ssh/authorized_keys <"$work/key.pub"
    address=$(docker inspect --format '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' "$network-$host")
    echo "$host ansible_host=$address ansible_python_interpreter=/usr/bin/python3" >>"$work/inventory.ini"
done
for host in "${hosts[@]}"; do eventually on "$host" systemctl is-active ssh; done

say "The role makes a cluster, and a second run changes nothing"
deb=$(echo "$packages"/*.deb)
play "$deb"
[ "$(play "$deb" | grep -c ' changed=0 ')" = 6 ] || fail "$(cat "$work/play")"
eventually is_whole
eventually nodes_are_up
for host in ctl1 gpu01 login1; do on "$host" berth doctor; done
on login1 runuser -u ana berth doctor
on login1 chgrp root /etc/berth/login.toml
expect 'chgrp berth-login' on login1 sh -c '! berth doctor'
on login1 chgrp berth-login /etc/berth/login.toml
on ctl1 systemd-analyze verify --man=false berth-{controller,agent,login-node}.service
on ctl1 systemd-analyze security --threshold 20 berth-{controller,login-node}.service | grep Overall

say "An ordinary user, with no set-up, runs confined jobs"
expect '^ana$' as_ana berth run -N2 --mem 64 id -un
as_ana berth run -J greedy --mem 32 python3 -c 'bytearray(b"x") * 200_000_000' && fail "it had more than its memory"
expect 'greedy.*out_of_memory|out_of_memory.*greedy' as_ana berth list --all

say "The runbooks work as they are written, and the role after them"
operator cluster backup /root/monday.berth
follow 'Restore a backup' 1 ctl2
for host in ctl2 ctl3; do follow 'Restore a backup' 2 "$host"; done
for host in ctl2 ctl1; do follow 'Replace a lost disk' 1 "$host"; done
play "$deb"
eventually is_whole
eventually nodes_are_up
on ctl1 berth doctor

say "A long job starts, and a stream of short ones"
long=$(as_ana berth submit --json -w gpu01 -t1h --mem 64 --wrap \
    'cat /proc/self/cgroup >before; until [ -e finish ]; do sleep 1; done; cmp before /proc/self/cgroup' | jq .id)
as_ana touch rounds failures
# shellcheck disable=SC2016 # the user's shell expands it
as_ana sh -c 'for round in $(seq 5000); do
    [ ! -e stop ] || exit 0
    { berth run -t2 --mem 32 echo "$round" >>rounds && berth list >/dev/null; } 2>errors || { date; cat errors; } >>failures
    sleep 0.2
done' &
load=$!
work_goes_on

say "The leader is killed, and systemd brings it back"
victim=$(leader)
on "$victim" systemctl kill --signal KILL berth-controller
work_goes_on
eventually is_whole
expect '^1$' property "$victim" berth-controller NRestarts

say "The leader freezes, and its watchdog ends it"
victim=$(leader)
on "$victim" systemctl kill --signal STOP berth-controller
work_goes_on
eventually on "$victim" journalctl --unit berth-controller --grep 'Watchdog timeout'
eventually is_whole

say "ctl4 replaces ctl3"
docker cp "$deb" "$network-ctl4:/root/berth.deb"
on ctl4 dpkg --install /root/berth.deb >/dev/null
echo "join = '$(operator token --role controller --name ctl4)'" | on ctl4 install -m640 -gberth /dev/stdin /etc/berth/controller.toml
on ctl4 systemctl enable --now berth-controller
operator cluster replace ctl3:7400 ctl4:7400
on ctl3 dpkg --remove berth >/dev/null
expect '^inactive$' property ctl3 berth-controller ActiveState
sed -i 's/^ctl\[1:3\]$/ctl[1:2]\nctl4/' "$work/inventory.ini"
work_goes_on

say "The CA is rotated"
operator cert init --dir /root/next-ca >/dev/null
operator cert rotate --dir /root/next-ca
eventually operator cert rotate --finish
trusts_only_the_new_ca() { cmp <(on ctl1 cat /root/next-ca/ca.pem) <(on "$1" cat "/var/lib/berth/$2/tls/ca.pem"); }
for holder in ctl2:controller gpu02:agent login1:login; do
    eventually trusts_only_the_new_ca "${holder%:*}" "${holder#*:}"
done
work_goes_on

say "Every daemon is restarted in turn"
for daemon in ctl1:controller ctl2:controller ctl4:controller gpu01:agent gpu02:agent login1:login-node; do
    on "${daemon%:*}" systemctl daemon-reload
    on "${daemon%:*}" systemctl restart "berth-${daemon#*:}"
    eventually is_whole
    work_goes_on
done

say "The role upgrades the package everywhere"
dpkg-deb --raw-extract "$deb" "$work/next"
sed -i '/^Version:/s/$/+1/' "$work/next/DEBIAN/control"
dpkg-deb --build --root-owner-group -Znone "$work/next" "$work/next.deb" >/dev/null
agent=$(property gpu01 berth-agent MainPID)
play "$work/next.deb"
[ "$(property gpu01 berth-agent MainPID)" != "$agent" ] || fail "the old agent still runs"
work_goes_on

say "Nothing failed"
as_ana touch stop
wait "$load"
[ -z "$(as_ana cat failures)" ] || fail "$(as_ana cat failures)"
diff <(as_ana cat rounds) <(seq "$(rounds)")
on gpu01 touch /home/ana/finish
expect '^1$' jq .attempt <(as_ana berth wait "$long" >/dev/null && as_ana berth show --json "$long")
for host in gpu01 gpu02; do expect '^0$' property "$host" berth-agent NRestarts; done
operator audit
echo "$(rounds) jobs and as many listings all succeeded, and the long job ran through"
