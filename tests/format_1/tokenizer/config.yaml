data:
- data/OmniStyle-150K
out_dir: tokenizer
resume: null
epochs: 10.0
max_steps: 2
batch_size: 4
micro_batch_size: 4
optim:
  lr: 0.003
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
model:
  width: 8
  multipliers:
  - 1
  - 1
  - 2
  blocks: 1
  attention: true
  norm_groups: 2
  patch_size: 1
  latent_channels: 4
  vocab_size: 64
  scales:
  - 1
  - 2
  - 3
  - 4
  scale_convs:
  - 0
  - 0
  - 1
  - 1
ckpt: null
augment:
  rotation: 0.0
  brightness: 0.0
  crop: 1.0
  flip: false
  recolor: 0.0
perceptual_weight: 0.0
perceptual_network: timm/resnet18.a1_in1k
texture_weight: 0.0
adversarial_weight: 0.0
quantizer_weight: 1.0
commitment: 0.25
revive_every: 2
