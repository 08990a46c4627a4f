#!/usr/bin/env bash
# Stage 2 at the paper's settings, from the released SFT model unless --ckpt names another.
# Flags go on to `stylevar grpo`; running it again resumes.
# With --fast as the first flag it runs configs/grpo_fast.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
if [ "${1:-}" = --fast ]; then launch_stage grpo grpo_fast "${@:2}"; fi
launch_stage grpo grpo "$@"
