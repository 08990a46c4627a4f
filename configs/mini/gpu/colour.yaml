# On top of ../colour.yaml.
model: {depth: 4, width: 192, heads: 3}
epochs: 600
batch_size: 64
micro_batch_size: 64
workers: 12
