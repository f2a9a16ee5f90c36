#!/usr/bin/env bash
# Runs the tests of ranks, and the examples that take them, on 1 to 4 ranks of Open MPI on loopback. A missing MPI fails it.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
# Optimising the crate would take longer than these tests do.
built=$(cargo build --config profile.dev.package.redpoll.opt-level=0 --all-features --message-format json-render-diagnostics \
    --test suite --example wave --example conjugate_gradients --example run)
binary() { grep -o "\"executable\":\"[^\"]*/$1[-0-9a-f]*\"" <<<"$built" | cut -d'"' -f4; }
on() {
    REDPOLL_RANKS=$1 timeout 600 mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n "$1" --mca pml ob1 --mca btl self,tcp \
        --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "${@:2}"
}

suite=("$(binary suite)" --test-threads 1 --nocapture --quiet)
on 1 "${suite[@]}" ranks::generated
on 2 "${suite[@]}" ranks::generated ranks::methods
on 3 "${suite[@]}" ranks:: --skip ranks::methods
on 4 "${suite[@]}" ranks::generated

on 3 "$(binary wave)" 12 "$folder/wave.ppm"
on 3 "$(binary conjugate_gradients)" | tee "$folder/solved"
awk '/largest error/ { is_small = $3 < 1e-9 } END { exit !is_small }' "$folder/solved"

printf '%%%%MatrixMarket matrix coordinate real general\n5 5 4\n1 5 2\n2 2 3\n5 1 4\n4 3 1\n' >"$folder/A.mtx"
text='d[i] += A[i,j]; y[i] += A[i,j] * d[j]; B[i,j] = A[i,j] * pad(y[j+1], 1)'
"$(binary run)" "$text" A="$folder/A.mtx" --out y="$folder/y.npy" --out B="$folder/B.mtx"
on 4 "$(binary run)" "$text" A="$folder/A.mtx" --shard A=0 --out y="$folder/y4.npy" --out B="$folder/B4.mtx"
cmp "$folder/y.npy" "$folder/y4.npy"
cmp "$folder/B.mtx" "$folder/B4.mtx"
