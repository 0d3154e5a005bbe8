"""Video anomaly detection: a score for every frame, learned from one label for each video."""
