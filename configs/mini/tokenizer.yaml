# The bundled model's tokenizer: 128 px to the paper's ten scales.
out_dir: runs/mini/tokenizer
model:
  width: 32
  multipliers: [1, 2, 3]
  blocks: 1
  attention: false
  norm_groups: 2
  patch_size: 2
  latent_channels: 16
  vocab_size: 1024
augment: {crop: 0.5, flip: true, brightness: 0.15, recolor: 0.3}
perceptual_weight: 0.1
quantizer_weight: 0.25
epochs: 60
batch_size: 8
micro_batch_size: 8
optim: {lr: 1.5e-3, schedule: cosine, final_lr_ratio: 0.02, warmup_steps: 50, weight_decay: 0.01, clip: 1.0}
val_fraction: 0.1
val_every: 500
save_every: 250
workers: 1
