# On top of ../tokenizer.yaml: 256 px, and twice the weights.
model: {width: 32, multipliers: [1, 2, 3, 4]}
epochs: 600
batch_size: 32
micro_batch_size: 32
workers: 12
