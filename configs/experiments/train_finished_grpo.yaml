# On top of ../mini/grpo.yaml: GRPO after that polishing, also on the finished picture.
ckpt: runs/experiments/finished_polish/latest.pth
reward: {upscaler: mini}
max_steps: 40
val_items: 8
