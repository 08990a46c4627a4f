# The upscaler's decoder learns to finish the bundled model's paintings.
out_dir: runs/mini/upscaler
ckpt: runs/mini/upscaler_encoder/latest.pth
painter: mini-grpo
size: 128
content_augment: {window: [0.2, 0.7], flip: true, brightness: 0.25, recolor: 0.15, made_up: 0.05}
style_augment: {window: [0.35, 1.0], flip: true, brightness: 0.15, recolor: 0.35, bold: 0.35, made_up: 0.25}
echoes: 4
epochs: 80
batch_size: 4
optim: {lr: 4.0e-4, muon_ratio: 12, schedule: linear, drop_at: 0.4, final_lr_ratio: 0, warmup_steps: 30, weight_decay: 0, clip: 5.0}
val_fraction: 0.1
val_items: 16
val_every: 1000
save_every: 128
workers: 1
