# The paper's table at the replica's size. VGG-16 stands in for VGG-19, and DINOv2 for DreamSim and CLIP.
num: 100
val_fraction: 0.1
metrics: [style_loss, content_loss, lpips, ssim, dino]
networks: {vgg: timm/vgg16.tv_in1k, lpips_trunk: timm/vgg16.tv_in1k}
method: [adain, efdm, palette]
adain_decoder: mini
paint_size: 128
also_reconstruction: true
labels: [SFT, AdaIN, EFDM, Palette transfer]
dataset_labels: [Upscaler's targets, EFDM's targets]
