# On top of ../sharpen.yaml.
epochs: 400
batch_size: 32
micro_batch_size: 32
workers: 12
