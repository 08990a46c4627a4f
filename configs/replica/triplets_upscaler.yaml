# Stands for OmniStyle: palette transfer, redrawn by the upscaler with the style's own strokes.
method: palette
upscaler: mini
seed: 1
