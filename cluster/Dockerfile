# The image for cluster/rayjob.yaml. In the checkout: docker build -f cluster/Dockerfile -t IMAGE .
FROM python:3.11-slim

# KubeRay's health checks call wget. torch brings its own CUDA libraries.
RUN apt-get update -qq && apt-get install -y -qq wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md cluster/versions.txt /source/
COPY tunekit /source/tunekit
COPY search_spaces /source/search_spaces
RUN pip install --no-cache-dir --constraint /source/versions.txt '/source[cluster]'

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# `ray job stop` would kill a search after 3 seconds, before MLflow and storage have its end.
ENV RAY_JOB_STOP_WAIT_TIME_S=60
