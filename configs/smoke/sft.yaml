# A few seconds, offline: a tiny transformer from scratch on the bundled tokenizer.
vae_ckpt: mini
model: {depth: 2, width: 32, heads: 2, encoder_width: 4, encoder_blocks: 1}
encoder_weights: null
content_augment: {rotation: 3, brightness: 0.1}
style_augment: {crop: 0.8}
max_steps: 6
batch_size: 4
micro_batch_size: 2
optim: {lr: 3.0e-3}
val_items: 2
val_every: 6
save_every: 2
workers: 2
dtype: float32
