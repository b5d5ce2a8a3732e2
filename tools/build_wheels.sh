#!/usr/bin/env bash
# Builds wheels that others can install, for $PYTHON (default python3) and PyPI's builds of torch.
# usage: build_wheels.sh FOLDER [TORCH...]    (minor versions; by default all that are supported)
set -euo pipefail

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/..
output=$(realpath -m "$1")
shift
(($# > 0)) || set -- 2.{10..16}
for torch; do
  [[ $torch =~ ^[0-9]+\.[0-9]+$ ]] ||
    { echo "'$torch' is no minor version of torch, such as 2.11." >&2 && exit 2; }
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for torch; do
  rm -rf "${scratch:?}"/*
  "${PYTHON:-python3}" -m venv "$scratch/venv"
  programs=$scratch/venv/bin
  "$programs/pip" install --quiet --no-compile "torch==$torch.*" auditwheel build patchelf

  # c10d has no stable ABI, so the wheel names its torch and requires it.
  "$programs/python" -m build --sdist --outdir "$scratch" "$root"
  mkdir "$scratch/source"
  tar -xzf "$scratch"/*.tar.gz -C "$scratch/source" --strip-components=1
  sed -i -E "s/^(version = \"[^\"]*)/\1+torch$torch/; s/\"torch>=[^\"]*\"/\"torch==$torch.*\"/" \
    "$scratch/source/pyproject.toml"
  "$programs/pip" wheel --no-deps --wheel-dir "$scratch" \
    --config-settings=cmake.define.CMAKE_INSTALL_RPATH_USE_LINK_PATH=OFF "$scratch/source"

  # Tags it with the oldest glibc that will do.
  PATH=$programs:$PATH auditwheel repair --wheel-dir "$output" \
    --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libcudart*' "$scratch"/*.whl
done
