model: {width: 128, blocks: 2, vocab_size: 4096}
epochs: 900
batch_size: 32
micro_batch_size: 32
workers: 8
