max_steps: 30
val_fraction: 0.25
val_items: 8
