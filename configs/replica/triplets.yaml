# What the replica's two sets of triplets share. Each target is painted at 128 px and then reduced.
num: 12000
size: 128
image_size: 64
val_fraction: 0.1
content_augment: {window: [0.45, 1.0], flip: true, brightness: 0.15}
style_augment: {window: [0.25, 0.7], flip: true, brightness: 0.1, recolor: 0.15, bold: 0.15}
