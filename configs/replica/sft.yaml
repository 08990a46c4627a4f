# The paper's stage 1 and its architecture, with nothing added, at a size that one CPU core can train.
model: {depth: 4, width: 128, heads: 4, encoder_width: 16, encoder_blocks: 1}
encoder_weights: null
quick_start: true
rounded_head: true
freeze_batch_norm_after: 1000
content_augment: {rotation: 0.5, brightness: 0.1}
style_augment: {crop: 0.9}
epochs: 2.5
batch_size: 16
micro_batch_size: 4
compile: true
optim: {lr: 2.0e-3, muon_ratio: 4, schedule: linear, drop_at: 0.5, final_lr_ratio: 0.02, warmup_steps: 100, weight_decay: 0.02, clip: 2.0}
val_items: 96
val_every: 500
save_every: 250
workers: 1
