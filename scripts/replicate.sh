#!/usr/bin/env bash
# [BUDGET=smoke|gpu] [GPUS=N] bash scripts/replicate.sh PHOTOS PAINTINGS
# The paper's first stage in miniature, from two folders of images to its table. It writes into
# runs/replica or runs/replica-BUDGET, and running it again resumes. docs/replica.md explains it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
case "${BUDGET:=cpu}" in
    cpu) runs=runs/replica ;;
    smoke | gpu) runs=runs/replica-$BUDGET ;;
    *) echo "error: BUDGET must be cpu, smoke or gpu, not $BUDGET" >&2 && exit 2 ;;
esac

# use STAGE sets `configs`. Another budget's configs hold only what differs from the CPU's.
use() {
    configs=(--config "configs/replica/$1.yaml")
    local own="configs/replica/$BUDGET/$1.yaml"
    [ ! -f "$own" ] || configs+=(--config "$own")
}

use triplets
for set in upscaler:omnistyle efdm:imagepulse; do
    stylevar make-triplets "${configs[@]}" --config "configs/replica/triplets_${set%:*}.yaml" \
        --content "$PHOTOS" --style "$PAINTINGS" --out_dir "$runs/${set#*:}"
done

use tokenizer
stylevar train-tokenizer "${configs[@]}" --data "$PHOTOS" "$PAINTINGS" --out_dir "$runs/tokenizer"

use sft
(launch sft "${configs[@]}" --vae_ckpt "$runs/tokenizer/latest.pth" \
    --data "$runs/omnistyle" "$runs/imagepulse" --out_dir "$runs/sft")
stylevar export --ckpt "$runs/sft/latest.pth" --out "$runs/sft.pth" --half --overwrite

use table
PYTHON="$PYTHON" bash scripts/run_eval.sh "$runs/sft.pth" "$runs/table" "${configs[@]}" \
    --omnistyle_root "$runs/omnistyle" --imagepulse_root "$runs/imagepulse"

use probes
score_probes() {
    stylevar eval "${configs[@]}" --ckpt "$runs/sft.pth" --omnistyle_root "$runs/omnistyle" \
        --out_dir "$runs/probes_table" "$@"
}
score_probes >/dev/null # which chooses the items
"$PYTHON" scripts/probes.py --ckpt "$runs/sft.pth" --items "$runs/probes_table/items.csv" \
    --out_dir "$runs/probes"
score_probes --images "$runs"/probes/{other_texture,lowest_blend,lower_blend,higher_blend,likeliest}
