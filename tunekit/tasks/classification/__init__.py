"""Image classification on any timm backbone."""
