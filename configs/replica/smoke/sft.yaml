max_steps: 10
val_items: 8
compile: false
