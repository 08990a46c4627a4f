# Carries on from colour.yaml, with the sharpened tokenizer and targets that have the style's grain.
out_dir: runs/mini/sft
ckpt: runs/mini/colour/latest.pth
vae_ckpt: runs/mini/sharpen/latest.pth
teacher: texture
freeze_batch_norm_after: 0
panw_gamma: 0.4
token_noise: 1.0
drop_path: 0
content_augment: {crop: 0.6, flip: true, brightness: 0.2, recolor: 0.15}
style_augment: {crop: 0.25, flip: true, brightness: 0.2, recolor: 0.5}
epochs: 20
batch_size: 8
micro_batch_size: 4
optim: {lr: 1.0e-3, schedule: cosine, final_lr_ratio: 0.05, warmup_steps: 50, weight_decay: 0.02, clip: 1.0}
val_fraction: 0.1
val_items: 48
val_every: 500
save_every: 250
workers: 1
