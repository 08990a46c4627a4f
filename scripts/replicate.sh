#!/usr/bin/env bash
# [BUDGET=smoke] bash scripts/replicate.sh PHOTOS PAINTINGS
# The paper's first stage in miniature, from two folders of images to its table. It writes into
# runs/replica, or runs/replica-smoke, and running it again resumes. docs/replica.md explains it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
case "${BUDGET:=cpu}" in
    cpu) runs=runs/replica ;;
    smoke) runs=runs/replica-smoke ;;
    *) echo "error: BUDGET must be cpu or smoke, not $BUDGET" >&2 && exit 2 ;;
esac

# use STAGE sets `configs`. Another budget's configs hold only what differs from the CPU's.
use() {
    configs=(--config "configs/replica/$1.yaml")
    [ "$BUDGET" = cpu ] || configs+=(--config "configs/replica/$BUDGET/$1.yaml")
}

use triplets
for set in upscaler:omnistyle efdm:imagepulse; do
    stylevar make-triplets "${configs[@]}" --config "configs/replica/triplets_${set%:*}.yaml" \
        --content "$PHOTOS" --style "$PAINTINGS" --out_dir "$runs/${set#*:}"
done

use tokenizer
stylevar train-tokenizer "${configs[@]}" --data "$PHOTOS" "$PAINTINGS" --out_dir "$runs/tokenizer"

use sft
stylevar sft "${configs[@]}" --vae_ckpt "$runs/tokenizer/latest.pth" \
    --data "$runs/omnistyle" "$runs/imagepulse" --out_dir "$runs/sft"
stylevar export --ckpt "$runs/sft/latest.pth" --out "$runs/sft.pth" --half --overwrite

use table
PYTHON="$PYTHON" bash scripts/run_eval.sh "$runs/sft.pth" "$runs/table" "${configs[@]}" \
    --omnistyle_root "$runs/omnistyle" --imagepulse_root "$runs/imagepulse"
