# A small adapter for one artist: --data PHOTOS PAINTINGS. It downloads VGG-16 as its judge.
ckpt: mini
out_dir: runs/artist
lora_rank: 16
reward:
  content_weight: 0.5
  palette_weight: 0.35
  layout_weight: 0.3
  networks: {vgg: timm/vgg16.tv_in1k}
sampling: {temperature: 0.3, top_k: 32, fade: true}
content_augment: {crop: 0.6, flip: true, brightness: 0.2}
style_augment: {crop: 0.6, flip: true}
max_steps: 400
batch_size: 4
optim: {lr: 5.0e-4, schedule: constant, warmup_steps: 10, weight_decay: 0.01, clip: 1.0}
val_fraction: 0.1
val_items: 8
val_every: 100
save_every: 100
workers: 2
