# The paper's architecture against the content skip.
temperature: 0.5
out: runs/experiments/architecture
rows:
  The paper's:
    - runs/experiments/paper-0/latest.pth
    - runs/experiments/paper-1/latest.pth
    - runs/experiments/paper-2/latest.pth
  Content skip:
    - runs/experiments/skip-0/latest.pth
    - runs/experiments/skip-1/latest.pth
    - runs/experiments/skip-2/latest.pth
