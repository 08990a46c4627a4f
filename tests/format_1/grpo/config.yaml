data:
- data
out_dir: grpo
resume: null
epochs: 10.0
max_steps: 4
batch_size: 2
micro_batch_size: 2
optim:
  lr: 0.0001
  schedule: constant
  final_lr_ratio: 0.2
  drop_at: 0.6
  warmup_steps: 0
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.01
  clip: 1.0
seed: 0
val_fraction: 0.05
val_items: 2
val_every: 6
save_every: 2
keep: 2
max_unreadable: 0.05
workers: 2
device: auto
dtype: float32
ckpt: model.pth
vae_ckpt: null
split_by: item
lora_rank: 4
lora_alpha: null
activation_checkpointing: false
group_size: 2
rollout_batch_size: 2
sampling:
  top_k: 900
  top_p: 0.96
  temperature: 1.0
  fade: false
reward:
  name: l1
  scale: 5.0
  content_weight: 1.0
  networks:
    vgg: https://download.pytorch.org/models/vgg19-dcbb9e9d.pth
    lpips_net: vgg
    lpips_trunk: null
    dreamsim_dir: null
    clip: openai/clip-vit-base-patch32
    dino: facebook/dinov2-small
std_floor: 0.01
clip_range: 0.2
kl_coef: 0.1
max_kl: 5.0
panw_gamma: 0.7
merge:
  enabled: true
  average_decay: 0.99
  cooldown: 3
  min_gain: -1000.0
  patience: 0
  emergency_kl: 2.0
  emergency_cooldown: 50
