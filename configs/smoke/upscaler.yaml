# A few seconds, first with --part encoder and then with that run as --ckpt. VGG-16 is downloaded
# unless --network names a file.
model: {channels: [4, 8, 8], widths: [4, 8, 8], blocks: [1, 1, 1]}
size: 32
style_augment: {window: [0.5, 1.0], bold: 0.5, made_up: 0.5}
echoes: 2
max_steps: 6
batch_size: 2
optim: {lr: 1.0e-3, muon_ratio: 10}
val_items: 2
save_every: 2
workers: 2
dtype: float32
