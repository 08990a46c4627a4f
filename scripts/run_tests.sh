#!/usr/bin/env bash
# Install into .venv, then run ruff, mypy and pytest. Flags go on to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
set_up_venv dev
cd "$ROOT"
"$PYTHON" -m ruff check .
"$PYTHON" -m ruff format --check .

# mypy cannot follow the folder mapping in pyproject.toml, so it reads a copy laid out as installed.
copy="$ROOT/.mypy_cache/source"
rm -rf "$copy" && mkdir -p "$copy/stylevar/ckpt"
cp -R app/. configs eval models train utils "$copy/stylevar"
cp ckpt/__init__.py "$copy/stylevar/ckpt"
cp scripts/*.py "$copy"
(cd "$copy" && "$PYTHON" -m mypy --config-file "$ROOT/pyproject.toml" --cache-dir .. .)

exec "$PYTHON" -m pytest "$@"
