"""The one training loop, and the parts that all tasks build their models from."""
