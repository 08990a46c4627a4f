#!/usr/bin/env bash
# Install into .venv, then run ruff, mypy and pytest. Flags go on to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
set_up_venv dev
cd "$ROOT"
"$PYTHON" -m ruff check .
"$PYTHON" -m ruff format --check .
"$PYTHON" -m mypy
# The models are tiny, so two processes of one thread are far quicker than one of two.
OMP_NUM_THREADS=1 exec "$PYTHON" -m pytest -n 2 --dist loadfile "$@"
