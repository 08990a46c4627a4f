#!/usr/bin/env bash
# Install into .venv and stylize the shipped examples into outputs/demo.jpg.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
set_up_venv
exec "$PYTHON" "$ROOT/scripts/demo.py" "$@"
