# A small decoder for ResNet-18's features, for machines without the published files.
encoder: timm/resnet18.a1_in1k
width: 64
size: 64
augment: {crop: 0.3, flip: true, recolor: 0.3}
style_weight: 1
identity_weight: 40
epochs: 50
batch_size: 8
micro_batch_size: 8
optim: {lr: 1.5e-3, schedule: cosine, final_lr_ratio: 0.02, warmup_steps: 50, weight_decay: 0, clip: 5}
val_fraction: 0.1
val_every: 500
save_every: 250
workers: 1
