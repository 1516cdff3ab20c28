#!/bin/sh
# Makes the random passwords that compose.yaml needs. Those that exist are kept.
set -eu
folder="$(dirname "$0")/secrets"
# The folder keeps other users out. The files stay readable, as each container has its own user.
install -d -m 0700 "$folder"
for name in grafana_password TILLERD_MQTT__PASSWORD TILLERD_MQTT__COMMAND_SECRET; do
    [ -s "$folder/$name" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > "$folder/$name"
    chmod 0644 "$folder/$name"
done
echo "Log in to Grafana as admin, with the password in $folder/grafana_password."
