num: 96
reuse: 2
val_fraction: 0.25
