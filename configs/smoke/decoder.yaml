# A few seconds. It needs an encoder: AdaIN's is downloaded unless --encoder names a file.
width: 8
size: 32
max_steps: 6
batch_size: 2
optim: {lr: 1.0e-3}
val_items: 2
save_every: 2
workers: 2
dtype: float32
