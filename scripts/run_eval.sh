#!/usr/bin/env bash
# bash scripts/run_eval.sh [CKPT [OUT_DIR]] [flags of `stylevar eval`]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
find_python
flags=(--data_dir "$ROOT/data")
for name in ckpt out_dir; do
    if [ $# -gt 0 ] && [ "${1#-}" = "$1" ]; then
        flags+=("--$name" "$1")
        shift
    fi
done
exec "$PYTHON" -m stylevar eval "${flags[@]}" "$@"
