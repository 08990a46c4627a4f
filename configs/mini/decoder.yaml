# A small decoder for VGG-16's features, for machines without the published files.
encoder: timm/vgg16.tv_in1k
width: 128
size: 64
augment: {crop: 0.3, flip: true, recolor: 0.3}
style_weight: 2
identity_weight: 100
epochs: 24
batch_size: 4
micro_batch_size: 4
optim: {lr: 7.0e-4, schedule: cosine, final_lr_ratio: 0.02, warmup_steps: 50, weight_decay: 0, clip: 50}
val_fraction: 0.1
val_every: 1000
save_every: 250
workers: 1
