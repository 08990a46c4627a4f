# A few seconds, offline, on a few dozen images.
weights: null
width: 4
size: 32
max_steps: 4
batch_size: 4
optim: {method: sgd, lr: 1.0e-2}
val_fraction: 0.3
save_every: 2
keep: 1
workers: 2
dtype: float32
