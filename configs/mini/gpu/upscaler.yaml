# On top of ../upscaler.yaml.
size: 256
echoes: 2
epochs: 600
batch_size: 16
micro_batch_size: 16
workers: 12
