# Iterative merging against a fixed reference.
temperature: 1
out: runs/experiments/merging
rows:
  Fixed reference:
    - runs/experiments/grpo-0/latest.pth
    - runs/experiments/grpo-1/latest.pth
    - runs/experiments/grpo-2/latest.pth
  Iterative merging:
    - runs/experiments/merging-0/latest.pth
    - runs/experiments/merging-1/latest.pth
    - runs/experiments/merging-2/latest.pth
