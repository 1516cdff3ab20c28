# ./make-secrets.sh && docker compose up -d --build, then open http://localhost:3000.
name: tillerd

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # it rotates; the default driver grows until the disk is full

services:
  tillerd:
    <<: *confined
    image: tillerd:0.1.0
    pull_policy: never
    build:
      context: ..
      args:
        TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
        EXTRAS: ${EXTRAS:-}
    init: true
    stop_grace_period: 90s  # time to settle orders in flight
    depends_on: [mosquitto]
    environment:
      TILLERD_SECRETS_DIR: /run/secrets
      TILLERD_MQTT__HOST: mosquitto
      TILLERD_MQTT__TLS: "false"  # this network does not leave the host
      TILLERD_MQTT__USERNAME: tillerd
    secrets: [TILLERD_MQTT__PASSWORD, TILLERD_MQTT__COMMAND_SECRET]
    volumes:
      - ${CONFIG:-./examples/demo.toml}:/etc/tillerd/tillerd.toml:ro
      - state:/var/lib/tillerd
    ports: ["127.0.0.1:9810:9810"]

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
      - --storage.tsdb.retention.size=10GB
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    <<: *confined
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.3.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tillerd.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    secrets: [grafana_password]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

  mosquitto:
    <<: *confined
    image: docker.io/library/eclipse-mosquitto:2.0.22
    user: "1883:1883"
    entrypoint: [/bin/sh, /mosquitto/config/start.sh]
    secrets: [TILLERD_MQTT__PASSWORD]
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - mosquitto:/mosquitto/data
    ports: ["127.0.0.1:1883:1883"]

secrets:
  grafana_password: {file: ./secrets/grafana_password}
  TILLERD_MQTT__PASSWORD: {file: ./secrets/TILLERD_MQTT__PASSWORD}
  TILLERD_MQTT__COMMAND_SECRET: {file: ./secrets/TILLERD_MQTT__COMMAND_SECRET}

volumes:
  state:
  prometheus:
  alertmanager:
  grafana:
  mosquitto:
