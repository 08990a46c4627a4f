# Scores the folders of scripts/probes.py, on the items of the table's first data set.
num: 100
val_fraction: 0.1
size: 64
metrics: [style_loss, content_loss, lpips, correlation, "scripts.probes:style_echo"]
networks: {vgg: timm/vgg16.tv_in1k, lpips_trunk: timm/vgg16.tv_in1k}
skip_stylevar: true
