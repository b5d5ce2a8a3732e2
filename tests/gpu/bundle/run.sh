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

simulated() { [[ ${LD_PRELOAD:-} == libsimgpu.so ]]; }
# It leaves time for the interrupted parts to end, and for the count, within 8 minutes.
time_limit=${TIME_LIMIT:-$(simulated && echo 3600 || echo 460)}

reports=$PWD/reports
rm -rf "$reports" && mkdir "$reports"

# usage: part NAME COMMAND...
# Shows the end of its output. A part that failed without saying where, or that was interrupted
# at the time limit, counts as one failure.
part() {
  local start=$SECONDS lines=12 left=$((time_limit - SECONDS))
  if ! timeout --signal=INT --kill-after=10 $((left > 0 ? left : 1)) "${@:2}" >"$reports/$1.log" 2>&1; then
    lines=80
    ((SECONDS < time_limit)) || echo "This part was interrupted at the limit of $time_limit s." >>"$reports/$1.log"
    grep -qs '<failure' "$reports/$1.xml" || echo '<testcase><error/></testcase>' >"$reports/$1-exit.xml"
  fi
  printf '== %s (%d s)\n%s\n' "$1" $((SECONDS - start)) "$(tail -n $lines "$reports/$1.log")"
}
gtest() { part "$1" "${2:-$1}" --gtest_output="xml:$reports/$1.xml"; }
pytest() { part "$1" "$python" -m pytest -vv --tb=short --durations=5 --junitxml="$reports/$1.xml" "${@:2}"; }

if (($# > 0)); then
  pytest python "$@"
else
  # What measures time or memory has the GPUs to itself.
  if simulated; then
    echo "The GPUs are simulated, so nothing is timed."
  else
    part overhead "$python" bench/run.py host gpu
  fi
  pytest memory tests/gpu -m whole_gpu
  # These mostly wait, for timeouts or for their turn on the GPU, so they run side by side.
  gpu_tests() { pytest "$1" -m 'not whole_gpu and not lengthy' "${@:2}"; }
  named=(tests/gpu/test_{backend,benchmarks,faults,ipc,ipc_reshard,job_failures,regroup,status,suspend}.py)
  gpu_tests drop_in tests/drop_in &
  gpu_tests megatron tests/gpu/test_benchmarks.py &
  gpu_tests backend tests/gpu/test_{backend,status}.py &
  gpu_tests faults tests/gpu/test_faults.py &
  gpu_tests ipc tests/gpu/test_ipc{,_reshard}.py &
  gpu_tests job_failures tests/gpu/test_job_failures.py &
  gpu_tests recovery tests/gpu/test_{regroup,suspend}.py &
  gpu_tests python tests/gpu "${named[@]/#/--ignore=}" &
  RANKMESH_IPC=0 gtest contract_test &
  CUDA_VISIBLE_DEVICES=0 gtest ipc_contract_test contract_test &
  gtest nccl_test &
  part check rankmesh check --no-timing configs/tp2_pp2.yaml
  for example in train_transformer context_parallel_attention; do
    part "$example" rankmesh run "examples/$example.yaml" -- "$example"
  done
  wait
fi
echo "All of it took $SECONDS s. The whole logs are in $reports."
"$python" tools/count_tests.py "$reports"
