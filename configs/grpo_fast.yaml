# configs/grpo.yaml with two savings, which are its last two lines. GRPO.md describes them.
ckpt: sft
out_dir: runs/grpo_fast
epochs: 3
batch_size: 16
group_size: 16
rollout_batch_size: 2
micro_batch_size: 4
sampling: {top_k: 900, top_p: 0.96, temperature: 1.0}
reward: {name: dreamsim, scale: 5.0}
clip_range: 0.2
kl_coef: 0.1
max_kl: 5.0
panw_gamma: 0.7
blend_weights: [0.2, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6, 0.6, 0.7, 0.8]  # whatever the SFT file records
lora_rank: 256  # alpha is twice the rank, so the paper's 512
optim: {lr: 1.0e-5, schedule: constant, betas: [0.9, 0.95], weight_decay: 0.01, clip: 1.0}
merge:
  average_decay: 0.99
  cooldown: 300
  min_gain: 0.05
  patience: 50
  emergency_kl: 2.0
  emergency_cooldown: 50
val_items: 256
val_every: 100
save_every: 50
loss_dtype: auto
extremes: 1
