#!/usr/bin/env bash
# bash scripts/run_experiments.sh PHOTOS PAINTINGS [EXPERIMENT ...]
# The experiments of docs/results.md, after train_mini.sh. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
shift 2
[ $# -gt 0 ] || set -- stages grpo panw merging architecture baselines

# three_seeds NAME COMMAND CONFIG [FLAGS]
three_seeds() {
    for seed in 0 1 2; do
        run="runs/experiments/$1-$seed"
        stylevar "$2" --config "configs/experiments/$3.yaml" --data "$PHOTOS" "$PAINTINGS" \
            --seed "$seed" --out_dir "$run" "${@:4}"
        [ "$2" != grpo ] || stylevar merge --sft_ckpt runs/mini/sft/latest.pth \
            --grpo_ckpt "$run/latest.pth" --out "$run/merged.pth"
    done
}

for experiment in "$@"; do
    case "$experiment" in grpo | panw | merging) three_seeds grpo grpo train_grpo ;; esac
    case "$experiment" in
        stages | grpo) ;;
        panw) three_seeds no_panw grpo train_grpo --panw_gamma 0 ;;
        merging) three_seeds merging grpo train_grpo --merge.enabled true ;;
        architecture)
            three_seeds paper sft train_scratch
            three_seeds skip sft train_scratch --model.content_skip true
            ;;
        baselines)
            for rule in adain efdm; do
                stylevar train-decoder --config configs/mini/decoder.yaml --rule "$rule" \
                    --data "$PHOTOS" "$PAINTINGS" --out_dir "runs/mini/$rule"
            done
            # The same rows on the shipped examples, whose pictures may be shown.
            score --config configs/experiments/baselines.yaml --out runs/experiments/examples \
                --photos data/examples/content --paintings data/examples/style \
                --val_fraction 1 --pairs 8 >/dev/null
            ;;
        *) echo "error: no experiment is called $experiment" >&2 && exit 2 ;;
    esac
    score --config "configs/experiments/$experiment.yaml"
done
"$PYTHON" scripts/plot_curves.py
