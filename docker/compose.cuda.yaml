# docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up --build
#
# The daemon runs the CUDA image, whose config has the table on the GPU.
services:
  daemon:
    build:
      args: { VARIANT: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
