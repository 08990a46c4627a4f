#!/usr/bin/env bash
# Stage 1 at the paper's settings. Flags go on to `stylevar sft`; running it again resumes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
launch_stage sft sft "$@"
