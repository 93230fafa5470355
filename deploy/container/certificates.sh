#!/bin/sh
# Fills the compose file's volumes, unless that has been done.
set -eu
cd /volumes
[ ! -e operator/operator-berth.toml ] || exit 0
controllers=ctl1:7400,ctl2:7400,ctl3:7400

berth cert init --dir operator/ca
daemon() {
    berth cert issue --dir operator/ca --role "$1" --name "$2" --out "$2/tls"
    printf 'data = "data"\nca = "tls/ca.pem"\ncert = "tls/%s.pem"\nkey = "tls/%s.key"\n' "$1-$2" "$1-$2" >"$2/$1.toml"
}
for name in ctl1 ctl2 ctl3; do
    daemon controller "$name"
done
for name in gpu01 gpu02; do
    daemon agent "$name"
    printf 'controllers = ["%s"]\nallow_users = ["berth"]\n' "$(echo "$controllers" | sed 's/,/", "/g')" >>"$name/agent.toml"
done
berth cert issue --dir operator/ca --role operator --name berth --controllers "$controllers" --out operator
chown -R berth:berth .
