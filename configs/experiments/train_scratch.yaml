# A short run from scratch, with the paper's architecture at the bundled model's sizes.
vae_ckpt: mini
model: {depth: 3, width: 128, heads: 2, encoder_width: 16, encoder_blocks: 1, content_skip: false}
encoder_weights: null
teacher: palette
quick_start: true
freeze_batch_norm_after: 400
panw_gamma: 0.6
token_noise: 1.0
drop_path: 0
content_augment: {crop: 0.6, flip: true, brightness: 0.2, recolor: 0.15}
style_augment: {crop: 0.4, flip: true, brightness: 0.2, recolor: 0.5}
epochs: 3.3
batch_size: 4
optim: {lr: 2.0e-3, schedule: cosine, final_lr_ratio: 0.05, warmup_steps: 30, weight_decay: 0.02, clip: 1.0}
val_fraction: 0.1
val_items: 16
workers: 1
