# On top of ../sft.yaml.
epochs: 600
batch_size: 64
micro_batch_size: 64
workers: 12
