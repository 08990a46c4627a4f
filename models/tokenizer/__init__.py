"""The VQ-VAE, which turns images into token maps and back."""
