# Stage 1 as in the paper. It needs `stylevar download var`.
ckpt: var
out_dir: runs/sft
epochs: 10
batch_size: 128
micro_batch_size: 4
optim:
  lr: 5.0e-4
  schedule: two_step  # 5e-4 for epochs 1 to 6, 1e-4 for 7 to 10
  warmup_steps: 400  # 2% of the run, as the authors' trainer has it
  drop_at: 0.6
  final_lr_ratio: 0.2
  betas: [0.9, 0.95]
  weight_decay: 0.05
  clip: 2.0
# The paper does not give the amounts. The target is not turned with the content, so the angle is small.
content_augment: {rotation: 3, brightness: 0.1}
style_augment: {crop: 0.8}
val_fraction: 0.05
val_every: 1000
save_every: 250
