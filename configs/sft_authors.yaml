# Stage 1 as the authors' launcher ran it, which differs from the table in their paper. Their
# released SFT model very likely came from this recipe. It needs `stylevar download var`.
ckpt: var
out_dir: runs/sft
epochs: 20
batch_size: 56
micro_batch_size: 4  # theirs was 14, on a card with 48 GB
model: {blend_weights: [0.1, 0.2, 0.25, 0.3, 0.3, 0.35, 0.4, 0.4, 0.5, 0.5]}
blend_jitter: 0.15
optim:
  lr: 2.2e-4
  warmup_steps: 1900  # 2% of the run
  schedule: linear
  drop_at: 0.07
  final_lr_ratio: 0.01
  betas: [0.9, 0.95]
  weight_decay: 0.05
  clip: 2.0
content_augment: {rotation: 3, brightness: 0.1}
style_augment: {crop: 0.8}
split_by: item
val_fraction: 0.05
val_every: 4000
save_every: 1000
