# On top of ../polish.yaml.
epochs: 300
batch_size: 32
micro_batch_size: 32
workers: 12
