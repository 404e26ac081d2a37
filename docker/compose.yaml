# export FOREBAY_TOKEN=$(openssl rand -hex 32) FOREBAY_WORKER_TOKEN=$(openssl rand -hex 32)
# docker compose -f docker/compose.yaml up --build
#
# For one machine: nothing here has TLS, so every port is published on loopback alone. The daemon
# needs tokens even so, since other users reach such a port and, before Docker 28, other hosts too.
name: forebay

x-forebay: &forebay
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: on-failure

services:
  daemon:
    <<: *forebay
    build: &cpu { context: .., dockerfile: docker/Dockerfile }
    command: [forebay, serve, --config, /etc/forebay/forebay.toml, --insecure]
    environment:
      FOREBAY_TOKEN: ${FOREBAY_TOKEN:?export a secret, such as the output of openssl rand -hex 32}
      FOREBAY_WORKER_TOKEN: &worker_token ${FOREBAY_WORKER_TOKEN:?export a second secret}
    ports: ["127.0.0.1:7410:7410"]
    volumes: [state:/var/lib/forebay]
    healthcheck:
      test: [CMD, forebay, health]
      interval: 5s
      start_period: 1h
    # For the last checkpoint.
    stop_grace_period: 10m

  workers:
    <<: *forebay
    build: *cpu
    command: [forebay, work, --server, "daemon:7410", --collector, train, --env, CartPole-v1,
              --num-envs, "8", --policy, mlp, --insecure]
    environment:
      FOREBAY_WORKER_TOKEN: *worker_token
    deploy: { replicas: 2 }
    depends_on:
      daemon: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # Its password would be "admin".
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/forebay.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/forebay.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/forebay.yml:ro
      - ../deploy/grafana/forebay.json:/etc/grafana/dashboards/forebay.json:ro
    depends_on: [prometheus]

volumes:
  state:
  metrics:
