data:
- data
out_dir: sft
resume: null
epochs: 10.0
max_steps: 2
batch_size: 4
micro_batch_size: 2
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
seed: 0
val_fraction: 0.05
val_items: 2
val_every: 6
save_every: 2
keep: 2
max_unreadable: 0.05
workers: 2
device: auto
dtype: float32
ckpt: model.pth
vae_ckpt: null
split_by: item
lora_rank: null
lora_alpha: null
activation_checkpointing: false
model:
  depth: 2
  width: 16
  heads: 2
  blend_weights:
  - 0.2
  - 0.3
  - 0.4
  - 0.4
  - 0.5
  - 0.5
  - 0.6
  - 0.6
  - 0.7
  - 0.8
  encoder_width: 4
  encoder_blocks: 1
  content_skip: false
encoder_weights: null
content_augment:
  rotation: 3.0
  brightness: 0.1
  crop: 1.0
  flip: false
  recolor: 0.0
style_augment:
  rotation: 0.0
  brightness: 0.0
  crop: 0.8
  flip: false
  recolor: 0.0
drop_path: null
blend_jitter: 0.0
teacher: null
panw_gamma: 0.0
token_noise: 0.0
freeze_batch_norm_after: null
quick_start: false
