# The paper's architecture against the content skip.
out_dir: runs/experiments/architecture
temperature: 0.5
ckpt:
  - runs/experiments/paper-0/latest.pth
  - runs/experiments/paper-1/latest.pth
  - runs/experiments/skip-0/latest.pth
  - runs/experiments/skip-1/latest.pth
labels: [The paper's, The paper's, Content skip, Content skip]
