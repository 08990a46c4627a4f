# A short GRPO run on the bundled model, with ResNet-18 behind the reward that needs no target.
out_dir: runs/mini/grpo
ckpt: mini
reward:
  name: content_style
  scale: 1.0
  content_weight: 1.0
  networks: {vgg: timm/resnet18.a1_in1k}
lora_rank: 16
max_steps: 100
batch_size: 2
group_size: 8
micro_batch_size: 8
kl_coef: 0.02
optim: {lr: 3.0e-4}
val_fraction: 0.1
val_every: 50
save_every: 50
workers: 1
