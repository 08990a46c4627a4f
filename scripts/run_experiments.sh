#!/usr/bin/env bash
# bash scripts/run_experiments.sh PHOTOS PAINTINGS [grpo] [finished] [efdm]
# The training experiments of docs/results.md and docs/baselines.md. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
shift 2
[ $# -gt 0 ] || set -- grpo finished efdm

# train NAME SEEDS COMMAND CONFIG [FLAGS]
train() {
    for seed in $2; do
        stylevar "$3" --config "configs/experiments/$4.yaml" --data "$PHOTOS" "$PAINTINGS" \
            --seed "$seed" --out_dir "runs/experiments/$1-$seed" "${@:5}"
    done
}

# tune_decoder NAME [FLAGS]
tune_decoder() {
    stylevar train-decoder --config configs/mini/decoder.yaml \
        --config configs/experiments/train_decoder.yaml --data "$PHOTOS" "$PAINTINGS" \
        --out_dir "runs/experiments/decoder_$1" "${@:2}"
}

for experiment in "$@"; do
    case "$experiment" in
        grpo)
            train grpo "0 1 2" grpo train_grpo
            train no_panw "0 1 2" grpo train_grpo --panw_gamma 0
            train merging "0 1 2" grpo train_grpo --merge.enabled true
            ;;
        finished)
            for stage in polish grpo; do
                stylevar "$stage" --config "configs/mini/$stage.yaml" \
                    --config "configs/experiments/train_finished_$stage.yaml" \
                    --data "$PHOTOS" "$PAINTINGS" --out_dir "runs/experiments/finished_$stage"
            done
            continue # it is scored on other images; see docs/results.md
            ;;
        efdm)
            for rule in adamean adastd hm; do tune_decoder "$rule" --rule "$rule"; done
            tune_decoder light --rule efdm --style_weight 0.1
            tune_decoder heavy --rule efdm --style_weight 6
            "$PYTHON" scripts/figures.py --paper efdm
            continue # it is scored on other images; see docs/baselines.md
            ;;
        *) echo "error: no experiment is called $experiment" >&2 && exit 2 ;;
    esac
    score --config "configs/experiments/$experiment.yaml"
done
