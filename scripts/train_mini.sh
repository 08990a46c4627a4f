#!/usr/bin/env bash
# [BUDGET=gpu] bash scripts/train_mini.sh PHOTOS PAINTINGS [FLAGS FOR EVERY TRAINER]
# The bundled model's recipe, into runs/mini, or runs/mini-gpu. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
case "${BUDGET:-cpu}" in
    cpu) runs=runs/mini size=128 ;;
    gpu) runs=runs/mini-gpu size=256 ;;
    *) echo "error: BUDGET must be cpu or gpu, not $BUDGET" >&2 && exit 2 ;;
esac

# train COMMAND STAGE [FLAGS]. The GPU's configs hold only what differs from the CPU's.
train() {
    local configs=(--config "configs/mini/$2.yaml")
    [ "${BUDGET:-cpu}" = cpu ] || configs+=(--config "configs/mini/gpu/$2.yaml")
    stylevar "$1" "${configs[@]}" --data "$PHOTOS" "$PAINTINGS" --out_dir "$runs/$2" "${@:3}"
}

shift 2
train train-tokenizer tokenizer "$@"
train sft colour --vae_ckpt "$runs/tokenizer/latest.pth" "$@"
train train-tokenizer sharpen --ckpt "$runs/tokenizer/latest.pth" "$@"
train sft sft --ckpt "$runs/colour/latest.pth" --vae_ckpt "$runs/sharpen/latest.pth" "$@"
train polish polish --ckpt "$runs/sft/latest.pth" "$@"
stylevar export --ckpt "$runs/polish/latest.pth" --out "$runs/sft.pth" --half --temperature 0.3
train grpo grpo --ckpt "$runs/sft.pth" "$@"
stylevar export --ckpt "$runs/grpo/latest.pth" --base "$runs/sft.pth" --out "$runs/grpo.pth" --half
stylevar merge --sft_ckpt "$runs/sft.pth" --grpo_ckpt "$runs/grpo.pth" --out "$runs/merged.pth"
score --size "$size" --out "$runs/scores" \
    --rows "{Before GRPO: [$runs/sft.pth], After GRPO: [$runs/merged.pth]}"
