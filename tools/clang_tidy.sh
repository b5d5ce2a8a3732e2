#!/bin/bash
# usage: clang_tidy.sh STAMP CLANG_TIDY SOURCE FLAG...
# Writes STAMP if SOURCE is clean, and prints the findings if it is not.
"$2" --quiet --config-file=.clang-tidy "$3" -- "${@:4}" >"$1" 2>&1 && exit
cat "$1"
exit 1
