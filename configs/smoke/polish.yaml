# A few seconds. It needs a --ckpt, and VGG-19 is downloaded unless --reward.networks.vgg names a file.
max_steps: 12
batch_size: 4
optim: {lr: 5.0e-3, weight_decay: 0}
val_fraction: 0.3
save_every: 4
workers: 2
dtype: float32
