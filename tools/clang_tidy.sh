#!/bin/bash
# usage: clang_tidy.sh STAMP CLANG_TIDY SOURCE CHECKS FLAG...
# Writes STAMP if SOURCE is clean, and prints the findings if it is not.

# Each action is a session, and where Linux groups by session it heeds only the group's niceness.
nice 2>/dev/null >/proc/self/autogroup
"$2" --quiet --config-file=.clang-tidy --checks="$4" "$3" -- "${@:5}" >"$1" 2>&1 && exit
cat "$1"
exit 1
