# AdaIN's and EFDM's published recipe, on COCO and WikiArt. Choose the rule with --rule.
# They decay the rate as 1 / (1 + 5e-5 step); the cosine here ends at the same value.
out_dir: runs/decoder
epochs: 11.4  # 160,000 steps on COCO
batch_size: 8
micro_batch_size: 8
size: 256
augment: {crop: 0.5}
style_weight: 10
optim: {lr: 1.0e-4, schedule: cosine, final_lr_ratio: 0.11, betas: [0.9, 0.999], weight_decay: 0, clip: 1000}
val_every: 5000
save_every: 2500
