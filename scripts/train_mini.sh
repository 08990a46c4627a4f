#!/usr/bin/env bash
# [BUDGET=gpu] bash scripts/train_mini.sh PHOTOS PAINTINGS [FLAGS FOR EVERY TRAINER]
# The bundled model's recipe, into runs/mini, or runs/mini-gpu. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
case "${BUDGET:-cpu}" in
    cpu) runs=runs/mini ;;
    gpu) runs=runs/mini-gpu ;;
    *) echo "error: BUDGET must be cpu or gpu, not $BUDGET" >&2 && exit 2 ;;
esac

# train COMMAND STAGE [FLAGS]. The GPU's configs hold only what differs from the CPU's.
train() {
    local configs=(--config "configs/mini/$2.yaml")
    [ "${BUDGET:-cpu}" = cpu ] || configs+=(--config "configs/mini/gpu/$2.yaml")
    stylevar "$1" "${configs[@]}" --data "$PHOTOS" "$PAINTINGS" --out_dir "$runs/$2" "${@:3}"
}

# export_run STAGE NAME [FLAGS]
export_run() {
    stylevar export --ckpt "$runs/$1/latest.pth" --out "$runs/$2.pth" --half --overwrite "${@:3}"
}

shift 2
train train-tokenizer tokenizer "$@"
train sft colour --vae_ckpt "$runs/tokenizer/latest.pth" "$@"
train train-tokenizer sharpen --ckpt "$runs/tokenizer/latest.pth" "$@"
train sft sft --ckpt "$runs/colour/latest.pth" --vae_ckpt "$runs/sharpen/latest.pth" "$@"
train polish polish --ckpt "$runs/sft/latest.pth" "$@"
export_run polish sft --temperature 0.3
train grpo grpo --ckpt "$runs/sft.pth" "$@"
export_run grpo grpo --adapter
train train-upscaler upscaler_encoder "$@"
train train-upscaler upscaler --ckpt "$runs/upscaler_encoder/latest.pth" --painter "$runs/grpo.pth" "$@"
export_run upscaler upscaler
for rule in adain efdm; do
    stylevar train-decoder --config configs/mini/decoder.yaml --rule "$rule" \
        --data "$PHOTOS" "$PAINTINGS" --out_dir "$runs/$rule" "$@"
    export_run "$rule" "$rule"
done
score --ckpt "$runs/sft.pth" "$runs/grpo.pth" --labels "Before GRPO" "After GRPO" \
    --upscaler "$runs/upscaler.pth" --size 256 --out_dir "$runs/scores"
