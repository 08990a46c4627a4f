# The upscaler's encoder learns to imitate VGG-16, so that painting needs no download.
out_dir: runs/mini/upscaler_encoder
part: encoder
size: 96
content_augment: {window: [0.2, 0.6], flip: true, brightness: 0.25, recolor: 0.15, made_up: 0.05}
style_augment: {window: [0.25, 0.8], flip: true, brightness: 0.15, recolor: 0.35, bold: 0.35, made_up: 0.25}
epochs: 8
batch_size: 2
optim: {lr: 6.0e-4, muon_ratio: 20, schedule: linear, drop_at: 0.2, final_lr_ratio: 0, warmup_steps: 20, weight_decay: 0, clip: 1.0}
val_fraction: 0.1
val_items: 16
val_every: 1000
save_every: 500
workers: 1
