# GRPO against its starting model, then without PANW, and with iterative merging.
out_dir: runs/experiments/grpo
temperature: 1
top_k: 900
ckpt:
  - mini-sft
  - runs/experiments/grpo-0/latest.pth
  - runs/experiments/grpo-1/latest.pth
  - runs/experiments/grpo-2/latest.pth
  - runs/experiments/no_panw-0/latest.pth
  - runs/experiments/no_panw-1/latest.pth
  - runs/experiments/no_panw-2/latest.pth
  - runs/experiments/merging-0/latest.pth
  - runs/experiments/merging-1/latest.pth
  - runs/experiments/merging-2/latest.pth
labels: [Start, GRPO, GRPO, GRPO, No PANW, No PANW, No PANW, Merging, Merging, Merging]
