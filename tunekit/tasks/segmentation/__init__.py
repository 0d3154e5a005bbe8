"""Semantic segmentation of images, on any timm encoder, and of volumes."""
