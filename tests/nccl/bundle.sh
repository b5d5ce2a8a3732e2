#!/usr/bin/env bash
# Packs files, with the shared libraries that a host which has only PyTorch would lack.
# usage: bundle.sh ARCHIVE TORCH_VERSION FILE...
set -euo pipefail

archive=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/rankmesh-gpu-tests
mkdir -p "$bundle/lib"
echo "$2" >"$bundle/torch_version"
shift 2
cp -L "$@" "$bundle"
mv "$bundle/run.sh" "$bundle/run"
ldd "$bundle/nccl_test" |
  awk '$1 ~ /^lib(stdc\+\+|gcc_s|fmt|yaml-cpp|gtest|gmock)\./ { print $3 }' |
  xargs cp -L -t "$bundle/lib"
tar -czf "$archive" -C "$work" rankmesh-gpu-tests
