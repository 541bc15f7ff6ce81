# DRIFTBUS_HOST=hub.example.org docker compose up -d      See docs/deploy.md.
#
#   DRIFTBUS_HOST   the name or address by which devices reach this server
#   DRIFTBUS_PORT   the broker's TLS port
#   DRIFTBUS_SPEC   your fleet's spec, in place of the example
#
# For PostgreSQL and a second coordinator, set COMPOSE_PROFILES=standby and DRIFTBUS_DB_PASSWORD.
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
      - --spec-dir=/etc/driftbus/spec-dir
      - --host=${DRIFTBUS_HOST:-localhost}
      - --port=${DRIFTBUS_PORT:-8883}
      - --internal-host=broker
      - --broker-dir=/mosquitto/data
      - --plugin=/usr/lib/mosquitto_dynamic_security.so
      - --web-host=0.0.0.0
      - --store=${DRIFTBUS_DB_PASSWORD:+postgresql://driftbus@database:5432/driftbus}
    working_dir: /data
    volumes:
      - fleet:/data
      - broker:/mosquitto/data
      - type: bind
        source: ${DRIFTBUS_SPEC:-./coordinator/driftbus_coordinator/deploy/example.toml}
        target: /etc/driftbus/spec.toml
        read_only: true
        bind: { create_host_path: false }
      # The spec's folder, from which `init` copies the models that `initial_model` names.
      - type: bind
        source: ${DRIFTBUS_SPEC:-./coordinator/driftbus_coordinator/deploy/example.toml}/..
        target: /etc/driftbus/spec-dir
        read_only: true
        # With `false`, the engine would look for FILE/.. before it shortens that path, and refuse.
        bind: { create_host_path: true }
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
      # mosquitto_sub exits 0 when its subscription is denied, so a message must come.
      test: [CMD, sh, -c, "mosquitto_sub -t '$$SYS/broker/uptime' -C 1 -W 5 | grep -q seconds"]
      interval: 10s
      timeout: 8s
      start_period: 30s
    depends_on:
      init: { condition: service_completed_successfully }
    restart: unless-stopped

  coordinator: &coordinator
    <<: *confined
    build: *build
    command: driftbus serve ${DRIFTBUS_DB_PASSWORD:+--standby}
    environment:
      PGPASSWORD: ${DRIFTBUS_DB_PASSWORD:-}
    working_dir: /data
    labels:
      driftbus.spec: ${DRIFTBUS_SPEC:-example} # another file restarts it
    ports:
      - "127.0.0.1:8750:8750" # the web pages have no login
    volumes:
      - fleet:/data
      - broker:/mosquitto/data:ro # `enroll` and `revoke` check that the broker saved their change
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import glob, http.client, socket
          page = http.client.HTTPConnection("127.0.0.1:8750")
          try:
              page.request("GET", "/healthz")
          except ConnectionRefusedError:  # One that stands by has no page. Is there a leader?
              socket.socket(socket.AF_UNIX).connect(glob.glob("state/*/control.sock")[0])
          else:
              assert page.getresponse().status == 200
      interval: 10s
      timeout: 8s
      start_period: 60s
    depends_on:
      broker: { condition: service_healthy }
      database: { condition: service_healthy, required: false }
    restart: unless-stopped

  # The twin of `coordinator`. Whichever holds the database's lock leads, and serves the page.
  standby:
    <<: *coordinator
    profiles: [standby]
    ports:
      - "127.0.0.1:8751:8750"
    depends_on:
      broker: { condition: service_healthy }
      database: { condition: service_healthy }

  database:
    <<: *confined
    profiles: [standby]
    image: postgres:17-bookworm
    user: postgres
    tmpfs: [/tmp, /var/run/postgresql]
    environment:
      POSTGRES_USER: driftbus
      POSTGRES_PASSWORD: ${DRIFTBUS_DB_PASSWORD:-} # without one, it refuses to start
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, driftbus]
      interval: 10s
      timeout: 8s
      start_period: 60s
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
        trap 'wait; exit' TERM # the container ends with this shell, so it waits for the agents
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
      - broker:/mosquitto/data:ro
    depends_on:
      coordinator: { condition: service_healthy }
    restart: on-failure:3

volumes:
  fleet: # fleet.toml, the CA, the passwords and the coordinator's store
  broker: # Mosquitto's configuration, key and accounts
  database: # the store, with the profile standby
