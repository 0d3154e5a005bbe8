"""The reader of images and volumes that each have a mask file."""
