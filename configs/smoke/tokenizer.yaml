# A few seconds, offline: a 16 px tokenizer with no perceptual loss.
model:
  width: 8
  multipliers: [1, 1, 2]
  blocks: 1
  norm_groups: 2
  latent_channels: 4
  vocab_size: 64
  scales: [1, 2, 3, 4]
  scale_convs: [0, 0, 1, 1]
perceptual_weight: 0
revive_every: 2
max_steps: 6
batch_size: 4
optim: {lr: 3.0e-3}
val_items: 2
save_every: 2
workers: 2
dtype: float32
