# Sentinel and NATS on one machine. Senders of OTLP present the token:
#   export SENTINEL_INGEST_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/container/compose.yaml up -d
# Settings come from ./conf.d, or from the folder that SENTINEL_SETTINGS names.
# `docker compose kill -s HUP sentinel` reloads them.
name: sentinel

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sentinel:
    <<: *confined
    image: sentinel:0.1.0
    build:
      context: ../..
      dockerfile: deploy/container/Containerfile
    environment:
      NATS_URL: nats://nats:4222
      SENTINEL__LISTEN__TOKEN: ${SENTINEL_INGEST_TOKEN:?set it to what senders of OTLP must present}
      # The admin port is published only on this machine's loopback, but its calls arrive from Docker's bridge.
      SENTINEL__LISTEN__ALLOW_PLAIN_ADMIN: "true"
      SENTINEL_LOG_FORMAT: json
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:8787:8787
    volumes:
      - data:/var/lib/sentinel
      - ${SENTINEL_SETTINGS:-./conf.d}:/etc/sentinel/conf.d:ro
    tmpfs: [/tmp]
    # Time for a running tool to finish.
    stop_grace_period: 90s
    depends_on: [nats]

  nats:
    <<: *confined
    image: ${NATS_IMAGE:-nats:2.10-alpine}
    command: [--jetstream, --store_dir, /data]
    ports:
      - 127.0.0.1:4222:4222
    volumes:
      - streams:/data

volumes:
  data:
  streams:
