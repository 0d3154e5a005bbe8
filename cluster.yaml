# A head without GPUs, and spot GPU workers that scale from zero, on AWS. See docs/aws.md.
# Fill in BUCKET and IMAGE_ID, and then run `ray up cluster.yaml` in this folder.
cluster_name: tunekit
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group lets the nodes reach one another, and lets only SSH in.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # Its cores are for the driver and MLflow, and no trial runs on it.
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image IMAGE_ID
      IamInstanceProfile: {Name: tunekit-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  # If AWS refuses a type, a search asks for the next by priority that has another accelerator.
  gpu:
    priority: 3
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, "accelerator_type:A10G": 1}
    node_config: &worker
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: tunekit-worker}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  gpu_l4:
    priority: 2
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1}
    node_config: {<<: *worker, InstanceType: g6.2xlarge}
  gpu_l40s:
    priority: 1
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, "accelerator_type:L40S": 1}
    node_config: {<<: *worker, InstanceType: g6e.2xlarge}

# Ray reads every file below these, excluded or not, so the checkout is not named as a whole.
# Its warning about mounts that are files applies only to Docker.
file_mounts:
  ~/tunekit/README.md: README.md
  ~/tunekit/cluster: cluster
  ~/tunekit/pyproject.toml: pyproject.toml
  ~/tunekit/search_spaces: search_spaces
  ~/tunekit/tunekit: tunekit
rsync_exclude: [__pycache__]

setup_commands:
  - sudo apt-get update -qq || true  # A new machine may be holding the lock, to do the same.
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv
head_setup_commands:
  - bash ~/tunekit/cluster/setup.sh head
worker_setup_commands:
  - bash ~/tunekit/cluster/setup.sh worker

head_start_ray_commands:
  - ray stop
  - echo "head.sh runs ray start with --autoscaling-config"  # The launcher warns without these words.
  - TUNEKIT_MLFLOW_HOST=0.0.0.0 bash ~/tunekit/cluster/head.sh s3://BUCKET
worker_start_ray_commands:
  - ray stop
  # The endpoint is EC2's metadata service, which tells a spot instance that it is about to go.
  - >-
    TUNEKIT_MLFLOW_HOST=$RAY_HEAD_IP TUNEKIT_SPOT_ENDPOINT=http://169.254.169.254
    bash ~/tunekit/cluster/worker.sh
