#!/bin/sh
# Installs torch with the given pip. Run it beside constraints.txt. With TORCH_INDEX_URL set it takes
# the CPU build from that index, and otherwise pip's usual build, which on Linux brings CUDA.
set -eu
torch=$(grep '^torch==' constraints.txt)
if [ -z "${TORCH_INDEX_URL:-}" ]; then
    exec "$1" install --constraint constraints.txt "$torch"
fi
"$1" install --no-deps --index-url "$TORCH_INDEX_URL" "$torch+cpu" || {
    echo "Could not install torch's CPU build. Unset TORCH_INDEX_URL, or set it to the" \
        "--index-url that PyTorch's installation page gives for Linux, pip and CPU." >&2
    exit 1
}
