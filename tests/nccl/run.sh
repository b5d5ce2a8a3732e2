#!/usr/bin/env bash
# Runs the bundled NCCL tests with the PyTorch that python3 (or $PYTHON) imports. With fewer GPUs
# than ranks, the ranks share them. Arguments go to GoogleTest.
set -euo pipefail
cd "$(dirname "$0")"

torch=$("${PYTHON:-python3}" -c 'import torch; print(torch.__path__[0], torch.__version__)')
built_for=$(cat torch_version)
if [[ ${torch##* } != "$built_for".* ]]; then
  echo "This bundle was built for PyTorch $built_for, and this host has ${torch##* }." >&2
  exit 1
fi
libraries=("$PWD/lib" "${torch% *}/lib" "${torch% *}"/../nvidia/*/lib)
LD_LIBRARY_PATH=$(IFS=: && echo "${libraries[*]}")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH

reports=$(mktemp -d)
trap 'rm -r "$reports"' EXIT
# A program that failed without saying where counts as one failure.
crashed() {
  grep -qs '<failure' "$reports/$1.xml" || echo '<testcase><error/></testcase>' >"$reports/$1-exit.xml"
}
for program in contract_test nccl_test; do
  "./$program" --gtest_output="xml:$reports/$program.xml" "$@" || crashed "$program"
done
if (($# == 0)); then
  ./rankmesh check tp2_pp2.yaml || crashed check
  for example in train_transformer context_parallel_attention; do
    ./rankmesh run "$example.yaml" -- "./$example" || crashed "$example"
  done
fi
"${PYTHON:-python3}" count_tests.py "$reports"
