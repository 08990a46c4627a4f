# PACS in half an hour of one CPU core: small images, few steps and one seed.
weights: timm/resnet18.tv_in1k
size: 96
augment: {crop: 0.89, flip: true}
epochs: 1.5
batch_size: 32
optim: {method: sgd, lr: 4.0e-3, schedule: cosine, final_lr_ratio: 0, warmup_steps: 10, weight_decay: 5.0e-4, clip: .inf}
val_fraction: 0.1
val_items: 400
val_every: 150
save_every: 150
keep: 1
workers: 1
