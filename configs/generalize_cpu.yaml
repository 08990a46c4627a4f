# PACS at its published size, with as many steps as two CPU cores manage in under three hours.
weights: timm/resnet18.tv_in1k
size: 224
augment: {crop: 0.89, flip: true}
partners: random
seeds: 2
epochs: 2.75
batch_size: 32
optim: {method: sgd, lr: 3.0e-3, schedule: cosine, final_lr_ratio: 0, warmup_steps: 10, weight_decay: 5.0e-4, clip: .inf}
val_fraction: 0.1
val_items: 2000
val_every: 1000
save_every: 100
keep: 1
workers: 1
