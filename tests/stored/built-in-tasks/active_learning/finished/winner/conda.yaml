%YAML 1.1
---
channels:
- conda-forge
dependencies:
- python=3.11.7
- pip
- pip:
  - mlflow==3.19.0
  - numpy==2.4.6
  - pandas==3.1.2
  - pillow==13.0.0
  - safetensors==0.8.0
  - timm==1.0.32
  - torch==2.14.1
