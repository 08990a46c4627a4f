# The bundled model against the baselines, all at 128 px.
gatys: {backbone: timm/vgg16.tv_in1k, steps: 20}
out: runs/experiments/baselines
rows:
  mini: [mini]
  AdaIN: ["adain:runs/mini/adain/latest.pth"]
  EFDM: ["efdm:runs/mini/efdm/latest.pth"]
  Gatys: [gatys]
  Histogram matching: [histogram]
  Unchanged content: [content]
