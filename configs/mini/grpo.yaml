# The bundled adapter: GRPO on the polished model, with the same reward.
out_dir: runs/mini/grpo
ckpt: mini-sft
reward:
  name: content_style
  scale: 1.0
  content_weight: 0.5
  palette_weight: 0.35
  layout_weight: 0.3
  networks: {vgg: timm/vgg16.tv_in1k}
sampling: {temperature: 0.5, top_k: 32}
lora_rank: 16
max_steps: 200
batch_size: 2
group_size: 8
micro_batch_size: 4
rollout_batch_size: 1
kl_coef: 0.1
merge: {enabled: false}
optim: {lr: 2.0e-4}
val_fraction: 0.1
val_items: 32
val_every: 100
save_every: 50
workers: 1
