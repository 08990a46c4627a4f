# How the experiments are scored: native output for pairs of held-out images.
val_fraction: 0.1
num: 100
metrics: [content_style, gram_ratio, correlation, palette]
networks: {vgg: timm/vgg16.tv_in1k}
dataset_labels: Held out
