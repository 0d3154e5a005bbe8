# One's own machines, which need Python 3.11 or newer in one version, and SSH from here and from the
# head. Fill in the addresses and the user, and run `ray up cluster/local.yaml` in the checkout's root.
# Ray opens its ports to the machines' network, behind its token. See docs/clusters.md.
cluster_name: tunekit

provider:
  type: local
  head_ip: HEAD_IP
  worker_ips: [WORKER_IP_1, WORKER_IP_2]

auth:
  ssh_user: USER

file_mounts:
  ~/tunekit: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands: []
head_setup_commands:
  - bash ~/tunekit/cluster/setup.sh head
worker_setup_commands:
  - bash ~/tunekit/cluster/setup.sh worker

head_start_ray_commands:
  - ray stop
  - bash ~/tunekit/cluster/head.sh ~/tunekit-storage
worker_start_ray_commands:
  - ray stop
  - bash ~/tunekit/cluster/worker.sh
