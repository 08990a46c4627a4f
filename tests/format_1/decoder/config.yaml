data:
- data
out_dir: decoder
resume: null
epochs: 10.0
max_steps: 2
batch_size: 2
micro_batch_size: 4
optim:
  lr: 0.001
  schedule: two_step
  final_lr_ratio: 0.2
  drop_at: 0.6
  warmup_steps: 0
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.05
  clip: 2.0
  method: adamw
seed: 0
val_fraction: 0.05
val_items: 2
val_every: 1000
save_every: 2
keep: 2
max_unreadable: 0.05
workers: 2
device: auto
dtype: float32
rule: adain
encoder: encoder.pth
width: 4
size: 32
augment:
  rotation: 0.0
  brightness: 0.0
  crop: 1.0
  flip: false
  recolor: 0.0
style_weight: 10.0
identity_weight: 0.0
