# The bundled decoders of AdaIN and EFDM, for VGG-16's features. Choose the rule with --rule.
encoder: timm/vgg16.tv_in1k
balanced: true
width: 160
size: 96
augment: {window: [0.2, 0.8], flip: true, brightness: 0.25, recolor: 0.15}
style_augment: {window: [0.25, 0.9], flip: true, brightness: 0.1, recolor: 0.35, bold: 0.35, made_up: 0.15, wash: 0.15}
style_weight: 0.8
echoes: 4
epochs: 80
batch_size: 4
optim: {lr: 2.5e-4, muon_ratio: 12, schedule: linear, drop_at: 0.4, final_lr_ratio: 0, warmup_steps: 30, weight_decay: 0, clip: 20.0}
val_fraction: 0.1
val_items: 32
val_every: 1024
save_every: 256
workers: 1
