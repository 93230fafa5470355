#!/bin/bash
# Builds the image, and runs the compose file's cluster through a failover and a full restart.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/common.sh
exec </dev/null

export BERTH_IMAGE=$network COMPOSE_PROJECT_NAME=$network COMPOSE_FILE=deploy/container/compose.yaml
compose() { if docker compose version >/dev/null 2>&1; then docker compose "$@"; else docker-compose "$@"; fi; }
berth() { compose run --rm -T berth "$@" 2>"$work/errors" || ! cat "$work/errors" >&2; }
nodes_are_up() { berth nodes --json | jq -e '[.. | objects | select(.state? == "up")] | length == 2'; }
finish() {
    [ $? = 0 ] || compose logs --tail 20
    compose down --volumes 2>/dev/null
    docker image rm "$BERTH_IMAGE" >/dev/null
    rm -rf "$work"
}

need_commands jq:jq
make_base
docker build --quiet --tag "$BERTH_IMAGE" --build-arg "BASE=$base" --file deploy/container/Dockerfile "$packages"
trap finish EXIT

say "A GPU job"
compose up --detach
berth cluster init
berth cert entrust --dir ca
eventually nodes_are_up
expect '^GPU-' berth run -g 1 printenv CUDA_VISIBLE_DEVICES
reserved=$(berth alloc --gpus 2 -t1h --json | jq .id)

say "The leader is killed"
compose kill "$(berth cluster status --json | jq -r '.leader | split(":")[0]')"
expect '^GPU-' berth exec "$reserved" printenv CUDA_VISIBLE_DEVICES

say "The ledger outlives the containers"
compose down
compose up --detach
eventually nodes_are_up
expect '^GPU-' berth run -g 1 printenv CUDA_VISIBLE_DEVICES
expect '"state": "completed"' berth show --json 1
berth audit

say "The NVIDIA overlay makes a real node, here under the ordinary runtime"
compose stop gpu01
berth node dead gpu01
COMPOSE_FILE+=:deploy/container/compose.nvidia.yaml BERTH_GPU_RUNTIME=runc compose up --detach gpu01
eventually nodes_are_up
expect '^gpu01$' berth run -w gpu01 printenv BERTH_NODE
