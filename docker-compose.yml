# DRIFTBUS_HOST=hub.example.org docker compose up -d      See docs/deploy.md.
#
#   DRIFTBUS_HOST   the name or address by which devices reach this server
#   DRIFTBUS_PORT   the broker's TLS port
#   DRIFTBUS_SPEC   your fleet's spec, in place of the example
name: driftbus

# 1883 is the user of Mosquitto's image. Ours has the same, so that one can write what the other reads.
x-confined: &confined
  user: "1883:1883"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-build: &build
  context: .
  dockerfile: coordinator/Dockerfile
  target: coordinator

services:
  # Runs at every start. It creates what is missing, and keeps every key and password.
  init:
    <<: *confined
    build: *build
    command:
      - driftbus
      - init
      - --spec=/etc/driftbus/spec.toml
      - --host=${DRIFTBUS_HOST:-localhost}
      - --port=${DRIFTBUS_PORT:-8883}
      - --internal-host=broker
      - --broker-dir=/mosquitto/data
      - --plugin=/usr/lib/mosquitto_dynamic_security.so
      - --web-host=0.0.0.0
    working_dir: /data
    volumes:
      - fleet:/data
      - broker:/mosquitto/data
      - type: bind
        source: ${DRIFTBUS_SPEC:-./coordinator/driftbus_coordinator/deploy/example.toml}
        target: /etc/driftbus/spec.toml
        read_only: true
        bind: { create_host_path: false }
    restart: "no"

  broker:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    command: [mosquitto, -c, /mosquitto/data/mosquitto.conf]
    environment:
      XDG_CONFIG_HOME: /mosquitto/data # where the health check finds its address and login
    labels:
      driftbus.host: ${DRIFTBUS_HOST:-localhost} # a new name restarts it, with the new certificate
    ports:
      - "${DRIFTBUS_PORT:-8883}:${DRIFTBUS_PORT:-8883}"
    volumes:
      - broker:/mosquitto/data
    ulimits:
      nofile: 65536
    healthcheck:
      test: [CMD, mosquitto_sub, -t, $$SYS/broker/uptime, -E, -W, "5"]
      interval: 10s
      timeout: 8s
      start_period: 30s
    depends_on:
      init: { condition: service_completed_successfully }
    restart: unless-stopped

  coordinator:
    <<: *confined
    build: *build
    command: [driftbus, serve]
    working_dir: /data
    labels:
      driftbus.spec: ${DRIFTBUS_SPEC:-example} # another file restarts it
    ports:
      - "127.0.0.1:8750:8750" # the web pages have no login
    volumes:
      - fleet:/data
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8750/healthz")
      interval: 10s
      timeout: 8s
      start_period: 60s
    depends_on:
      broker: { condition: service_healthy }
    restart: unless-stopped

  # Nine simulated devices, each enrolled and installed like a real one. Needs the example spec.
  demo:
    <<: *confined
    profiles: [demo]
    build:
      <<: *build
      target: demo
    init: true
    command:
      - sh
      - -ec
      - |
        work=$$(mktemp -d)
        driftbus-lab export demo --out "$$work" >/dev/null
        for device in "$$work"/devices/device-*; do
          driftbus enroll "demo-$$(basename "$$device")" --out - |
            edge-agent install - --dir "$$device/installed" --input "$$device/samples.csv" \
              --rate 25 --broker "mqtts://broker:${DRIFTBUS_PORT:-8883}"
          edge-agent run --config "$$device/installed/agent.toml" &
        done
        wait
    environment:
      TINI_KILL_PROCESS_GROUP: "1" # so that stopping reaches the agents, and they sign off
    working_dir: /data
    volumes:
      - fleet:/data
    depends_on:
      coordinator: { condition: service_healthy }
    restart: on-failure:3

volumes:
  fleet: # fleet.toml, the CA, the passwords and the coordinator's store
  broker: # Mosquitto's configuration, key and accounts
