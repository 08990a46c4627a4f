# GRPO against the SFT model that it started from.
temperature: 1
out: runs/experiments/grpo
rows:
  SFT: [runs/mini/sft/latest.pth]
  GRPO:
    - runs/experiments/grpo-0/merged.pth
    - runs/experiments/grpo-1/merged.pth
    - runs/experiments/grpo-2/merged.pth
