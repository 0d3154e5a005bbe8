"""The readers of videos or their features, with labels for anomalies."""
