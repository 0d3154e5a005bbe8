"""The winner's folder: its inference code, its MLflow model and its ONNX file."""
