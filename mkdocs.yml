site_name: tunekit
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, tunekit]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
extra_css: [style.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            group_by_category: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

nav:
  - Overview: README.md
  - Concepts: concepts.md
  - Tutorials:
      - From photos to a served model: tutorial-photos.md
      - From a script to its tuned result: tutorial-script.md
  - Run a search:
      - Start, stop and read a search: searching.md
      - Write a spec: spec.md
      - Check before you search: preparing.md
      - Steer the search: strategy.md
      - Resume, extend and recover: recovery.md
      - Look after many searches: housekeeping.md
  - Train on your data:
      - Bring your data: data.md
      - Label classes and tags: class-labels.md
      - Use scans and multi-band images: pixels.md
      - Classify images: classification.md
      - Detect objects: detection.md
      - Segment images: segmentation.md
      - Find anomalies in videos: vad.md
      - Choose what to label: active-learning.md
      - Control the training: training.md
  - Tune your own code:
      - Tune a script: scripts.md
      - Bring code from other tools: existing-code.md
      - Write a trainer: trainers.md
      - Replace a part of a task: parts.md
      - Keep trials apart: isolation.md
  - Use the result:
      - Judge the winner: winner.md
      - Read the report: report.md
      - Review in MLflow: mlflow.md
      - Predict and serve: shipping.md
  - Use more machines:
      - Run on a cluster: clusters.md
      - Run on AWS: aws.md
      - Run on Kubernetes: kubernetes.md
      - Run under SLURM: slurm.md
  - Reference:
      - Spec keys: keys.md
      - Commands: commands.md
      - Python API: api.md
      - Benchmarks: benchmarks.md
      - Changelog: CHANGELOG.md
  - Development:
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
