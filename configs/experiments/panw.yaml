# PANW against weighing all tokens alike.
temperature: 1
out: runs/experiments/panw
rows:
  No PANW:
    - runs/experiments/no_panw-0/merged.pth
    - runs/experiments/no_panw-1/merged.pth
    - runs/experiments/no_panw-2/merged.pth
  PANW 0.7:
    - runs/experiments/grpo-0/merged.pth
    - runs/experiments/grpo-1/merged.pth
    - runs/experiments/grpo-2/merged.pth
