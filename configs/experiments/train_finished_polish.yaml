# On top of ../mini/polish.yaml: an adapter for the bundled model, rewarded for the finished picture.
ckpt: mini-grpo
lora_rank: 16
reward: {upscaler: mini}
sampling: {temperature: 0.3}
epochs: 1.2
optim: {lr: 5.0e-4}
val_items: 8
