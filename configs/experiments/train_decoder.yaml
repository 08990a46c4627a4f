# On top of configs/mini/decoder.yaml: a short fine-tuning of a bundled decoder.
ckpt: mini
seed: 1
epochs: 3.5
optim: {lr: 1.5e-4, drop_at: 0.2}
