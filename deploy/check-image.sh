#!/bin/sh
# Builds the Dockerfile with buildah on a local Debian base, so with no registry or engine, and
# runs the demo's replays in the image. Run it as root. Arguments go to `buildah build`.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
chmod 0755 "$work"
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
in_work() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$work/root" >&2
base=$(in_work from scratch)
in_work add --quiet "$base" "$work/root" /
in_work config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
in_work commit --quiet --rm "$base" localhost/base

in_work build --format docker --pull-never --build-arg BASE_IMAGE=localhost/base --tag tillerd "$@" .
container=$(in_work from --pull-never tillerd)
in_work run "$container" -- sh -euc '
    [ "$(id -u)" != 0 ]
    tillerd demo --out demo

    export TILLERD_METRICS__HOST=127.0.0.1
    tillerd run 2> daemon.log &
    daemon=$!
    trap "kill $daemon" EXIT
    timeout 300 sh -c "until tillerd health --ready; do sleep 5; done"
    tillerd status
    echo "The image works, as $(id)."
'
