# From the repository's root:
#
#   docker build -f docker/Dockerfile -t forebay:0.2.0 .
#   docker build -f docker/Dockerfile -t forebay:0.2.0-cuda --build-arg VARIANT=cuda .
ARG VARIANT=cpu

FROM debian:12-slim AS build-cpu
FROM debian:12-slim AS run-cpu
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build-cuda
# CUDA's runtime is linked in, and the container's runtime brings the driver.
FROM nvidia/cuda:13.0.1-base-ubuntu24.04 AS run-cuda

FROM build-${VARIANT} AS build
ARG VARIANT
# Without nvcc, the build would go on and leave the CUDA back end out.
RUN test "$VARIANT" = cpu || nvcc --version
WORKDIR /src
COPY . .
RUN ./dev package --wheel
RUN python3 -m venv /opt/forebay \
 && /opt/forebay/bin/pip install --no-cache-dir "$(echo dist/forebay-*.whl)[gymnasium]"
# The program itself, so that a health check does not start Python.
RUN ln -sf /opt/forebay/lib/python3*/site-packages/forebay/bin/forebay /opt/forebay/bin/forebay

FROM run-${VARIANT}
ARG VARIANT
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 7410 forebay \
 && useradd --uid 7410 --gid 7410 --home-dir /var/lib/forebay --no-create-home forebay \
 && install -d -o forebay -g forebay /var/lib/forebay
COPY --from=build /opt/forebay /opt/forebay
COPY docker/${VARIANT}.toml /etc/forebay/forebay.toml
ENV PATH=/opt/forebay/bin:$PATH
# By number, so that Kubernetes can tell that it is not root.
USER 7410:7410
WORKDIR /var/lib/forebay
EXPOSE 7410 7411
CMD ["forebay", "serve", "--config", "/etc/forebay/forebay.toml"]
