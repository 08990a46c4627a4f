# On top of ../grpo.yaml.
max_steps: 1000
batch_size: 8
group_size: 16
micro_batch_size: 64
rollout_batch_size: 8
workers: 12
