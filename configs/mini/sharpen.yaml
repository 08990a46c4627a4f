# Teaches the bundled model's tokenizer to keep edges and strokes.
out_dir: runs/mini/sharpen
ckpt: runs/mini/tokenizer/latest.pth
augment: {crop: 0.4, flip: true, brightness: 0.15, recolor: 0.3}
perceptual_network: timm/vgg16.tv_in1k
perceptual_weight: 0.3
texture_weight: 1.0
adversarial_weight: 0.03
quantizer_weight: 1.3
epochs: 25
batch_size: 4
micro_batch_size: 4
optim: {lr: 6.0e-4, schedule: cosine, final_lr_ratio: 0.03, warmup_steps: 30, betas: [0.7, 0.95], weight_decay: 0.01, clip: 1.0}
val_fraction: 0.1
val_items: 48
val_every: 500
save_every: 250
workers: 1
