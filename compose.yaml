# Generators and a trainer on the CPU. compose.gpu.yaml adds the GPUs; see docs/deployment.md.
x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  args:
    BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
    TORCH_INDEX: ${TORCH_INDEX:-}

services:
  generator:
    build:
      <<: *build
      target: generator
    # Only the trainer shares this network, and no port is published.
    command: serve --host 0.0.0.0 --trusted-network --metrics-port 9555 --workers ${WORKERS:-1}
    networks: [tuples]
    scale: 2
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, xrayfeed, status]
      interval: 15s
      timeout: 15s
      start_period: 60s
    volumes:
      - generator-cache:/cache
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  trainer:
    build:
      <<: *build
      target: trainer
    command: [train, "${RECIPE:-demo}", --endpoint, generator, --resume]
    depends_on: [generator]
    networks: [tuples, default]
    init: true
    # Not without end, since a mistake in the recipe fails every time.
    restart: on-failure:3
    # Time to finish a step and save it.
    stop_grace_period: 2m
    volumes:
      - ${RUNS:-./runs}:/work/runs
      - ${MODELS:-./models}:/work/models:ro
      - trainer-cache:/cache

networks:
  tuples:
    internal: true

volumes:
  generator-cache:
  trainer-cache:
