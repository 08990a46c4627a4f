# GRPO on the bundled model at temperature 1, with the paper's PANW and KL weight and a fixed reference.
ckpt: mini-sft
reward:
  name: content_style
  scale: 1.0
  content_weight: 0.5
  networks: {vgg: timm/vgg16.tv_in1k}
lora_rank: 16
max_steps: 80
batch_size: 2
group_size: 8
micro_batch_size: 4
rollout_batch_size: 1
kl_coef: 0.1
panw_gamma: 0.7
# Where merging is switched on, it has the paper's rule with its spans cut to fit 80 steps.
merge: {enabled: false, average_decay: 0.9, cooldown: 20, patience: 4, min_gain: 0.05}
optim: {lr: 5.0e-4}
val_fraction: 0.1
val_items: 4
workers: 1
