#!/usr/bin/env bash
# bash scripts/run_experiments.sh PHOTOS PAINTINGS [grpo] [architecture] [finished]
# The training experiments of docs/results.md. Running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
use_two_folders "$@"
shift 2
[ $# -gt 0 ] || set -- grpo architecture finished

# train NAME SEEDS COMMAND CONFIG [FLAGS]
train() {
    for seed in $2; do
        stylevar "$3" --config "configs/experiments/$4.yaml" --data "$PHOTOS" "$PAINTINGS" \
            --seed "$seed" --out_dir "runs/experiments/$1-$seed" "${@:5}"
    done
}

for experiment in "$@"; do
    case "$experiment" in
        grpo)
            train grpo "0 1 2" grpo train_grpo
            train no_panw "0 1 2" grpo train_grpo --panw_gamma 0
            train merging "0 1 2" grpo train_grpo --merge.enabled true
            ;;
        architecture)
            train paper "0 1" sft train_scratch
            train skip "0 1" sft train_scratch --model.content_skip true
            ;;
        finished)
            for stage in polish grpo; do
                stylevar "$stage" --config "configs/mini/$stage.yaml" \
                    --config "configs/experiments/train_finished_$stage.yaml" \
                    --data "$PHOTOS" "$PAINTINGS" --out_dir "runs/experiments/finished_$stage"
            done
            continue # it is scored on other images; see docs/results.md
            ;;
        *) echo "error: no experiment is called $experiment" >&2 && exit 2 ;;
    esac
    score --config "configs/experiments/$experiment.yaml"
done
