# Stands for ImagePulse: EFDM with the bundled decoder.
method: efdm
ckpt: mini
seed: 2
