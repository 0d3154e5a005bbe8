"""Data sets: reading them, storing them decoded in Arrow files, and making splits and batches."""
