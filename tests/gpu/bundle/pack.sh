#!/usr/bin/env bash
# Packs the GPU tests and benchmarks, with all that a host which has only PyTorch would lack.
# usage: pack.sh ARCHIVE BAZEL_BIN PYTHON_PACKAGES...
set -euo pipefail

archive=$1 built=$2
shift 2
cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/rankmesh-gpu-tests
mkdir -p "$bundle"/{bin,lib,site} "$(dirname "$archive")"

cp tests/gpu/bundle/run.sh "$bundle/run"
cp --parents pyproject.toml configs/tp2_pp2.yaml examples/{*.yaml,recover.py} bench/{,suites/}*.py tests/{drop_in,gpu}/*.py \
  docs/gpus.md tests/{conftest,private_names}.py tools/count_tests.py "$bundle"
cp -L "$built"/{cli/rankmesh,tests/nccl/{contract,nccl}_test} \
  "$built"/examples/{train_transformer,context_parallel_attention} "$bundle/bin"
cp -RL "$built"/python/site/rankmesh* "${@/%//.}" "$bundle/site"
"$(<"$built/python/site/interpreter")" -c 'import sys; print(sys.implementation.cache_tag)' \
  >"$bundle/python_version"
ldd "$bundle/bin/nccl_test" |
  awk '$1 ~ /^lib(stdc\+\+|gcc_s|fmt|sodium|yaml-cpp|gtest|gmock)\./ { print $3 }' |
  xargs cp -L -t "$bundle/lib"
chmod -R u+w "$bundle"
tar -czf "$archive" --exclude=__pycache__ -C "$work" rankmesh-gpu-tests
