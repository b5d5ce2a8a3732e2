#!/usr/bin/env bash
# Runs the bundled GPU benchmark and tests with the PyTorch that python3 (or $PYTHON) imports. With
# fewer GPUs than ranks, the ranks share them. Arguments go to pytest, which then runs alone.
set -euo pipefail
cd "$(dirname "$0")"
python=${PYTHON:-python3}

{ read -r torch && read -r found; } < <("$python" -c 'import sys, torch
print(torch.__path__[0])
print("PyTorch", ".".join(torch.__version__.split(".")[:2]), "on", sys.implementation.cache_tag)')
needed="PyTorch $(<site/rankmesh/torch_version.txt) on $(<python_version)"
if [[ $found != "$needed" ]]; then
  echo "This bundle was built for $needed, and this host has $found." >&2
  exit 1
fi
libraries=("$PWD/lib" "$torch/lib" "$torch"/../nvidia/*/lib)
LD_LIBRARY_PATH=$(IFS=: && echo "${libraries[*]}")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH PYTHONPATH=$PWD/site PATH=$PWD/bin:$PATH PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

reports=$PWD/reports
rm -rf "$reports" && mkdir "$reports"

# usage: part NAME COMMAND...
# Shows the end of its output. A part that failed without saying where, or that was interrupted
# $TIME_LIMIT seconds after the start, counts as one failure.
part() {
  local start=$SECONDS lines=12 left=$((${TIME_LIMIT:-3600} - SECONDS))
  if ! timeout --signal=INT --kill-after=10 $((left > 0 ? left : 1)) "${@:2}" >"$reports/$1.log" 2>&1; then
    lines=80
    grep -qs '<failure' "$reports/$1.xml" || echo '<testcase><error/></testcase>' >"$reports/$1-exit.xml"
  fi
  printf '== %s (%d s)\n%s\n' "$1" $((SECONDS - start)) "$(tail -n $lines "$reports/$1.log")"
}
gtest() { part "$1" "$1" --gtest_output="xml:$reports/$1.xml"; }
pytest() { part "$1" "$python" -m pytest -vv --tb=short --durations=5 --junitxml="$reports/$1.xml" "${@:2}"; }

if (($# > 0)); then
  pytest python "$@"
else
  # What measures time or memory has the GPUs to itself.
  if [[ ${LD_PRELOAD:-} == libsimgpu.so ]]; then
    echo "The GPUs are simulated, so nothing is timed."
  else
    part overhead "$python" bench/run.py gpu
  fi
  pytest memory tests/gpu/test_benchmarks.py -k device_memory
  pytest megatron tests/gpu/test_benchmarks.py -k 'not device_memory' &
  pytest drop_in tests/drop_in &
  gtest contract_test &
  gtest nccl_test &
  pytest recovery tests/gpu/test_{faults,regroup,status,suspend}.py &
  pytest backend tests/gpu/test_backend.py &
  pytest python tests/gpu --ignore=tests/gpu/test_{backend,benchmarks,faults,regroup,status,suspend}.py &
  part check rankmesh check --no-timing configs/tp2_pp2.yaml
  for example in train_transformer context_parallel_attention; do
    part "$example" rankmesh run "examples/$example.yaml" -- "$example"
  done
  wait
fi
echo "All of it took $SECONDS s. The whole logs are in $reports."
"$python" tools/count_tests.py "$reports"
