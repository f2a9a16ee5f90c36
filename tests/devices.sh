#!/usr/bin/env bash
# Runs the tests of devices without a GPU: on PoCL, through NVRTC, under Oclgrind, and on a stand-in for CUDA's libraries.
# Its argument is the folder that holds `libnvrtc.so.12`. A driver that is missing fails it.
# It takes a sample of the conformance suite, or with REDPOLL_SAMPLE=1 all.
set -euo pipefail
cd "$(dirname "$0")/.."
nvrtc=$1 folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
built=$(cargo test --features full --no-run 2>&1)
binary() { grep -o "[^(]*/deps/$1-[0-9a-f]*" <<<"$built"; }
units=$(binary redpoll) suite=$(binary suite)

# PoCL would compile each kernel again for each shape of its groups.
export POCL_CACHE_DIR=$folder POCL_WORK_GROUP_SPECIALIZATION=0 REDPOLL_DEVICE=opencl
LD_LIBRARY_PATH=$nvrtc REDPOLL_NVRTC=1 REDPOLL_SAMPLE=${REDPOLL_SAMPLE:-24} "$units" on_a_device
unset REDPOLL_SAMPLE
LD_LIBRARY_PATH=$nvrtc REDPOLL_NVRTC=1 "$suite" devices::

# Oclgrind lacks some of the operations that its optimiser makes. It reports to its log, and fails nothing itself.
OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so OCLGRIND_BUILD_OPTIONS=-cl-opt-disable OCLGRIND_DATA_RACES=1 \
    OCLGRIND_LOG=$folder/races "$suite" --test-threads 1 devices::methods devices::generated::sparse --skip a_long_sum
if [ -s "$folder/races" ] || [ ! -e "$folder/races" ]; then
    head -40 "$folder/races"
    exit 1
fi

cp tests/cuda/kernel.h "$folder"
g++ -std=c++17 -fPIC -shared -DFOLDER="\"$folder\"" -o "$folder/libcuda.so" tests/cuda/driver.cpp
for name in nvrtc cublas; do ln -s libcuda.so "$folder/lib$name.so"; done
LD_LIBRARY_PATH=$folder REDPOLL_DEVICE=cuda "$suite" devices::calls devices::errors devices::methods
