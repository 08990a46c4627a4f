# Iterative merging against a fixed reference.
temperature: 1
out: runs/experiments/merging
rows:
  Fixed reference:
    - runs/experiments/grpo-0/merged.pth
    - runs/experiments/grpo-1/merged.pth
    - runs/experiments/grpo-2/merged.pth
  Iterative merging:
    - runs/experiments/merging-0/merged.pth
    - runs/experiments/merging-1/merged.pth
    - runs/experiments/merging-2/merged.pth
