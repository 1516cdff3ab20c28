#!/bin/sh
# Starts the broker with one user, tillerd, whose password is a Compose secret.
set -eu
umask 077
password=$(cat /run/secrets/TILLERD_MQTT__PASSWORD)
echo "tillerd:$password" > /tmp/passwords
mosquitto_passwd -U /tmp/passwords
exec mosquitto -c /mosquitto/config/mosquitto.conf
