# One's own machines. They need rsync, one version of Python 3.11 or newer with venv, and SSH from
# here and from the head. Fill in the addresses and the user, and run `ray up cluster/local.yaml` in
# the checkout's root. Ray opens its ports to the machines' network, behind its token.
# See docs/clusters.md.
cluster_name: tunekit

provider:
  type: local
  head_ip: HEAD_IP
  worker_ips: [WORKER_IP_1, WORKER_IP_2]

auth:
  ssh_user: USER

# Ray reads every file below these, excluded or not, so the checkout is not named as a whole.
# Its warning about mounts that are files applies only to Docker.
file_mounts:
  ~/tunekit/README.md: README.md
  ~/tunekit/cluster: cluster
  ~/tunekit/pyproject.toml: pyproject.toml
  ~/tunekit/search_spaces: search_spaces
  ~/tunekit/tunekit: tunekit
rsync_exclude: [__pycache__]

setup_commands: []
head_setup_commands:
  - bash ~/tunekit/cluster/setup.sh head
worker_setup_commands:
  - bash ~/tunekit/cluster/setup.sh worker

# Ray fails to start if its agents take over 15 seconds, as they can on a busy machine. The launcher
# would never turn to that machine again, so these commands try three times.
head_start_ray_commands:
  # The launcher warns unless it finds the words of the first line. Ray's newer autoscaler counts
  # the head among one's own workers, and so never sets up the last of them. The older one would
  # wait only 15 minutes for a lost worker to come back, and is told to wait for a year.
  - |-
    echo "head.sh runs ray start with --autoscaling-config"
    export RAY_enable_autoscaler_v2=0 AUTOSCALER_NODE_START_WAIT_S=31536000
    start() { ray stop && bash ~/tunekit/cluster/head.sh ~/tunekit-storage; }
    start || start || start
worker_start_ray_commands:
  - |-
    start() { ray stop && bash ~/tunekit/cluster/worker.sh ; }
    start || start || start
