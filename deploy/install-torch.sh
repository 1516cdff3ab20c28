#!/bin/sh
# Installs torch's CPU build with the given pip, from TORCH_INDEX_URL if that is set. Run it beside
# constraints.txt. On Linux the plain build brings gigabytes of CUDA, which tillerd does not use.
set -eu
"$1" install --no-deps ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} \
    "$(grep '^torch==' constraints.txt)+cpu" || {
    echo "Could not install torch's CPU build. Set TORCH_INDEX_URL to the --index-url that" \
        "PyTorch's installation page gives for Linux, pip and CPU." >&2
    exit 1
}
