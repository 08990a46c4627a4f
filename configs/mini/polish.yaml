# Takes the SFT model beyond its teacher, on the gradient of the reward.
out_dir: runs/mini/polish
ckpt: runs/mini/sft/latest.pth
reward:
  content_weight: 0.5
  palette_weight: 0.35
  layout_weight: 0.3
  networks: {vgg: timm/vgg16.tv_in1k}
sampling: {temperature: 0.5, top_k: 32, fade: true}
content_augment: {crop: 0.6, flip: true, brightness: 0.2, recolor: 0.15}
style_augment: {crop: 0.25, flip: true, brightness: 0.2, recolor: 0.4}
epochs: 20
batch_size: 4
micro_batch_size: 4
optim: {lr: 3.0e-4, schedule: cosine, final_lr_ratio: 0.03, warmup_steps: 20, weight_decay: 0.01, clip: 1.0}
val_fraction: 0.1
val_items: 32
val_every: 500
save_every: 250
workers: 1
