# Scores the replica beside the folders of scripts/probes.py.
num: 100
val_fraction: 0.1
metrics: [style_loss, content_loss, lpips, correlation, "scripts.probes:style_echo"]
networks: {vgg: timm/vgg16.tv_in1k, lpips_trunk: timm/vgg16.tv_in1k}
