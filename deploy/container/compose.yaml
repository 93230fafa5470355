# Three controllers and two agents with simulated GPUs, on one host. See docs/deploy.md.

x-berth: &berth
  image: ${BERTH_IMAGE:-berth}
  init: true

x-daemon: &daemon
  <<: *berth
  restart: unless-stopped
  depends_on:
    certificates: { condition: service_completed_successfully }

x-controller: &controller
  <<: *daemon
  command: controller --config controller.toml
  cap_drop: [ALL]
  read_only: true

x-agent: &agent
  <<: *daemon
  command: agent --config agent.toml --fleet /etc/berth/fleet.toml

services:
  # Once: the CA, and each daemon's certificate and settings, each in that daemon's own volume.
  certificates:
    <<: *berth
    user: root
    entrypoint: sh /etc/berth/certificates.sh
    volumes:
      - ./certificates.sh:/etc/berth/certificates.sh:ro
      - operator:/volumes/operator
      - ctl1:/volumes/ctl1
      - ctl2:/volumes/ctl2
      - ctl3:/volumes/ctl3
      - gpu01:/volumes/gpu01
      - gpu02:/volumes/gpu02

  ctl1: { <<: *controller, volumes: [ctl1:/var/lib/berth] }
  ctl2: { <<: *controller, volumes: [ctl2:/var/lib/berth] }
  ctl3: { <<: *controller, volumes: [ctl3:/var/lib/berth] }
  gpu01: { <<: *agent, volumes: [gpu01:/var/lib/berth, ./fleet.toml:/etc/berth/fleet.toml:ro] }
  gpu02: { <<: *agent, volumes: [gpu02:/var/lib/berth, ./fleet.toml:/etc/berth/fleet.toml:ro] }

  # Any command, as the operator: docker compose run --rm berth nodes
  berth:
    <<: *berth
    profiles: [client]
    environment: { BERTH_CONFIG: /var/lib/berth/operator-berth.toml }
    volumes: [operator:/var/lib/berth]

volumes:
  operator:
  ctl1:
  ctl2:
  ctl3:
  gpu01:
  gpu02:
