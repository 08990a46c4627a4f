# A few seconds, offline: the bundled model, a pixel reward that needs no weights, and early merges.
ckpt: mini
reward: {name: l1}
lora_rank: 4
max_steps: 6
batch_size: 2
group_size: 2
micro_batch_size: 2
optim: {lr: 1.0e-4}
merge: {cooldown: 3, patience: 0, min_gain: -1000}
val_items: 2
val_every: 6
save_every: 2
workers: 2
dtype: float32
