"""What detection and segmentation share, as the tasks whose labels lie within an image."""
