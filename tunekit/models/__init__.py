"""What tasks build their models from: backbones, freezing, cached features and MC dropout."""
