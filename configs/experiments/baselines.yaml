# The bundled model, native and upscaled, beside the bundled decoders and Gatys at its defaults.
out_dir: runs/experiments/baselines
ckpt: mini
upscaler: mini
method: [adain, efdm, gatys]
adain_decoder: mini
gatys: {backbone: timm/vgg16.tv_in1k}
labels: [StyleVAR, AdaIN, EFDM, Gatys]
