"""Pretrained networks that judge images, for losses, rewards and metrics alike."""
