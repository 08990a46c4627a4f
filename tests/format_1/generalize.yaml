data: [domains]
out_dir: generalize
methods: [efdmix]
weights: null
width: 1
size: 32
batch_size: 4
optim: {method: sgd, lr: 1.0e-2}
val_fraction: 0.3
workers: 2
dtype: float32
