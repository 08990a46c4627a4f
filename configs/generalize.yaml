# The EFDM paper's leave-one-domain-out protocol for PACS. For its single-source protocol add
# --protocol single_source --batch_size 64 --epochs 50.
size: 224
augment: {crop: 0.89, flip: true}
stages: [1, 2, 3]
seeds: 5
epochs: 150
batch_size: 128
optim: {method: sgd, lr: 1.0e-3, schedule: cosine, final_lr_ratio: 0, weight_decay: 5.0e-4, clip: .inf}
val_fraction: 0.1
val_items: 2000
val_every: 250
save_every: 250
keep: 1
