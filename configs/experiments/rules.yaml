# The EFDM paper's matching rules, each with its own decoder, and two more weights of the style loss.
out_dir: runs/experiments/rules
skip_stylevar: true
method: [adain, efdm]
adain_decoder: mini
decoders:
  - runs/experiments/decoder_adamean/latest.pth
  - runs/experiments/decoder_adastd/latest.pth
  - runs/experiments/decoder_hm/latest.pth
  - runs/experiments/decoder_light/latest.pth
  - runs/experiments/decoder_heavy/latest.pth
labels: [AdaIN, EFDM, AdaMean, AdaStd, HM, EFDM light, EFDM heavy]
