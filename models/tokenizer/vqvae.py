"""The tokenizer: images to token pyramids and back."""

import torch
from torch import Tensor, nn

from stylevar.models.tokenizer.autoencoder import Decoder, Encoder, TokenizerConfig, conv3x3
from stylevar.models.tokenizer.quantizer import Pyramid, Quantizer
from stylevar.utils.device import true_float32


class VQVAE(nn.Module):
    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.quant_conv = conv3x3(config.latent_channels, config.latent_channels)
        self.quantizer = Quantizer(config)
        self.post_quant_conv = conv3x3(config.latent_channels, config.latent_channels)
        self.decoder = Decoder(config)

    def encode(self, images: Tensor) -> Tensor:
        """(B, 3, size, size) in [0, 1] to a latent, (B, side * side, channels)."""
        maps = self._in_parts(self.encoder, images * 2 - 1)
        return self.quant_conv(maps).float().flatten(2).mT

    @true_float32()
    def tokenize(self, images: Tensor) -> Pyramid:
        """(B, 3, size, size) in [0, 1] to tokens and their running sums."""
        return self.quantizer.encode(self.encode(images))

    def decode(self, latent: Tensor, clamp: bool = True) -> Tensor:
        """(..., side * side, channels) to images, (..., 3, size, size) in [0, 1]."""
        images = self._in_parts(self.decoder, self.post_quant_conv(self.quantizer.to_maps(latent)))
        images = ((images + 1) / 2).unflatten(0, latent.shape[:-2])
        return images.clamp(0, 1) if clamp else images

    def _in_parts(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """Run a few images at a time. Their activations are large, and a CPU's cache is not."""
        config = self.config
        per_image = config.width * (config.image_size // config.patch_size) ** 2
        count = max((2**23 if inputs.device.type == "cpu" else 2**27) // per_image, 1)
        return torch.cat([network(part) for part in inputs.split(count)]).float()
