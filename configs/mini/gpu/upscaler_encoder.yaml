# On top of ../upscaler_encoder.yaml.
size: 128
epochs: 200
batch_size: 16
micro_batch_size: 16
workers: 12
