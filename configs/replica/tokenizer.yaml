# The replica's VQ-VAE: 64 px to the paper's ten scales and 680 tokens. Like VAR's, it is trained on
# ordinary images and never sees a target.
model:
  width: 64
  multipliers: [1]
  blocks: 1
  attention: false
  norm_groups: 1
  patch_size: 4
  latent_channels: 8
  vocab_size: 2048
augment: {window: [0.25, 1.0], flip: true, brightness: 0.15, recolor: 0.3, bold: 0.15}
perceptual_weight: 0
ssim_weight: 0.5
quantizer_weight: 0.4
commitment: 0.25
epochs: 90
batch_size: 8
micro_batch_size: 8
optim: {lr: 2.0e-3, muon_ratio: 3, schedule: linear, drop_at: 0.3, final_lr_ratio: 0, warmup_steps: 30, weight_decay: 0, clip: 1.0}
val_fraction: 0.1
val_every: 1500
save_every: 500
workers: 1
