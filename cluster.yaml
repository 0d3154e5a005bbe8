# A head without GPUs, and spot GPU workers that scale from zero, on AWS. See docs/clusters.md.
# Fill in BUCKET and both IMAGE_IDs, and then run `ray up cluster.yaml` in this folder.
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
      ImageId: IMAGE_ID
      IamInstanceProfile: {Name: tunekit-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: IMAGE_ID
      IamInstanceProfile: {Name: tunekit-worker}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

file_mounts:
  ~/tunekit: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update -qq || true  # A new machine may be holding the lock, to do the same.
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv
head_setup_commands:
  - bash ~/tunekit/cluster/setup.sh head
worker_setup_commands:
  - bash ~/tunekit/cluster/setup.sh worker

head_start_ray_commands:
  - ray stop
  - TUNEKIT_MLFLOW_HOST=0.0.0.0 bash ~/tunekit/cluster/head.sh s3://BUCKET
worker_start_ray_commands:
  - ray stop
  - TUNEKIT_MLFLOW_HOST=$RAY_HEAD_IP bash ~/tunekit/cluster/worker.sh
