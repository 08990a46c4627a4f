model: {depth: 12, width: 512, heads: 8, encoder_width: 32}
epochs: 12
batch_size: 64
micro_batch_size: 32
optim: {lr: 1.0e-3, muon_ratio: 4, warmup_steps: 500}
val_items: 512
val_every: 2000
save_every: 1000
workers: 8
