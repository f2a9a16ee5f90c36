#!/usr/bin/env bash
# Checks and measures Redpoll on a real card, whose machine needs no Rust.
#
#   benches/card.sh build                 puts the binaries in target/card
#   benches/card.sh cuda [OPTIONS]        runs them on that device, and passes the options to scoreboard/device.py
#
# The second needs Python with NumPy and SciPy, and takes PyTorch, JAX and CuPy as peers if they are there.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "$1" = build ]; then
    mkdir -p target/card
    built=$(cargo test --release --features cuda,opencl --test suite --bench workloads --no-run 2>&1 | tee /dev/stderr)
    for name in suite workloads; do strip -o "target/card/$name" "$(grep -o "[^(]*/deps/$name-[0-9a-f]*" <<<"$built")"; done
    exit
fi
REDPOLL_DEVICE=$1 target/card/suite devices:: on_a_device
XLA_PYTHON_CLIENT_PREALLOCATE=false python3 -B benches/scoreboard/device.py target/card/workloads "$@"
