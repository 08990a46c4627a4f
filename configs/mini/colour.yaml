# The bundled model's transformer, from scratch. It first learns to keep a picture and recolour it.
out_dir: runs/mini/colour
vae_ckpt: runs/mini/tokenizer/latest.pth
model: {depth: 3, width: 128, heads: 2, encoder_width: 16, encoder_blocks: 1, content_skip: true}
encoder_weights: null
teacher: palette
quick_start: true
freeze_batch_norm_after: 2000
panw_gamma: 0.6
token_noise: 1.0
drop_path: 0
content_augment: {crop: 0.6, flip: true, brightness: 0.2, recolor: 0.15}
style_augment: {crop: 0.4, flip: true, brightness: 0.2, recolor: 0.5}
epochs: 90
batch_size: 8
micro_batch_size: 8
optim: {lr: 2.0e-3, schedule: cosine, final_lr_ratio: 0.02, warmup_steps: 100, weight_decay: 0.02, clip: 1.0}
val_fraction: 0.1
val_every: 500
save_every: 250
workers: 1
