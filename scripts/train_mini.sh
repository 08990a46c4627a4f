#!/usr/bin/env bash
# bash scripts/train_mini.sh PHOTOS PAINTINGS
# The bundled model's recipe, into runs/mini/model.pth. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
if [ $# -ne 2 ]; then
    echo "usage: bash scripts/train_mini.sh PHOTOS PAINTINGS" >&2
    exit 2
fi
find_python
configs="$ROOT/configs/mini" runs="$ROOT/runs/mini"

"$PYTHON" -m stylevar train-tokenizer --config "$configs/tokenizer.yaml" --data "$1" "$2" \
    --out_dir "$runs/tokenizer"
"$PYTHON" -m stylevar sft --config "$configs/sft.yaml" --data "$1" "$2" \
    --vae_ckpt "$runs/tokenizer/latest.pth" --out_dir "$runs/sft"
"$PYTHON" -m stylevar export --ckpt "$runs/sft/latest.pth" --out "$runs/model.pth" \
    --half --temperature 0.3 --fade
"$PYTHON" "$ROOT/scripts/score_mini.py" --ckpt "$runs/model.pth" --photos "$1" --paintings "$2" \
    --grid "$runs/held_out.png"
