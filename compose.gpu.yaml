# docker compose -f compose.yaml -f compose.gpu.yaml up
# The host needs the NVIDIA Container Toolkit, and a driver for CUDA 13.
x-gpus: &gpus
  resources:
    reservations:
      devices:
        - { driver: nvidia, count: all, capabilities: [gpu] }

services:
  generator:
    # A name of its own, or Compose would reuse the image that has no CUDA.
    image: ${COMPOSE_PROJECT_NAME}-generator-${CUDA_EXTRA:-cuda}
    pull_policy: build
    build:
      args:
        EXTRAS: ${CUDA_EXTRA:-cuda}
    environment:
      XRAYFEED_DEVICE: cuda
    deploy: *gpus

  trainer:
    command: [train, "${RECIPE:-clay}", --endpoint, generator, --resume]
    environment:
      XRAYFEED_DEVICE: cuda
    deploy: *gpus
