#!/usr/bin/env bash
# Stage 2 at the paper's settings, from the released SFT model unless --ckpt names another.
# Flags go on to `stylevar grpo`; running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
launch_stage grpo "$@"
