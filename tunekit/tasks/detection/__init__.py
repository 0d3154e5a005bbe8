"""Object detection: Faster R-CNN, FCOS and RetinaNet on any timm trunk."""
