# Generators and a trainer on the CPU. compose.gpu.yaml adds the GPUs; see docs/service.md.
x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  args:
    BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}

services:
  generator:
    build:
      <<: *build
      target: generator
    # Only the trainer shares this network, and no port is published.
    command: [serve, --host, 0.0.0.0, --trusted-network, --workers, "${WORKERS:-1}"]
    networks: [tuples]
    scale: 2
    init: true

  trainer:
    build:
      <<: *build
      target: trainer
    command: [train, "${RECIPE:-demo}", --endpoint, generator]
    depends_on: [generator]
    networks: [tuples, default]
    volumes:
      - ${RUNS:-./runs}:/work/runs
    init: true

networks:
  tuples:
    internal: true
