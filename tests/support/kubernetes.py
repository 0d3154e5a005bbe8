"""A stand-in for Kubernetes and KubeRay's operator, as far as Ray's autoscaler uses them."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

NAME, NAMESPACE, TOKEN = "search", "team", "a-dummy-token"
RAY_CLUSTER = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters/{NAME}"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


class Kubernetes(HTTPServer):
    """Serves one RayCluster, and calls `start_pod(name, group)` when its replicas are raised.

    `account` is the folder that a pod would have mounted as its service account.
    """

    def __init__(self, cluster_spec, account, start_pod):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cluster = {"metadata": {"name": NAME, "namespace": NAMESPACE}, "spec": cluster_spec}
        self.pods = [pod("head", "head", "headgroup")]
        self.start_pod = start_pod
        account.mkdir(parents=True)
        (account / "token").write_text(TOKEN)
        (account / "namespace").write_text(NAMESPACE)
        files = account / "ca.crt", account / "server.key"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
        names = ["subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
        subprocess.run([*request.split(), *names], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*files)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables(self, pod_name, group):
        """Return what Kubernetes and the operator put into a pod's environment."""
        return {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT_HTTPS": str(self.server_port),
            "RAY_CLUSTER_NAME": NAME,
            "RAY_CLOUD_INSTANCE_ID": pod_name,
            "RAY_NODE_TYPE_NAME": group,
            "RAY_enable_autoscaler_v2": "1",
            "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
        }

    def apply(self, patch):
        for change in patch:
            *_, index, key = change["path"].split("/")
            self.cluster["spec"]["workerGroupSpecs"][int(index)][key] = change["value"]
        [group] = self.cluster["spec"]["workerGroupSpecs"]
        for number in range(len(self.pods), group["replicas"] + 1):
            self.pods.append(pod(f"worker-{number}", "worker", group["groupName"]))
            self.start_pod(f"worker-{number}", group["groupName"])

    def close(self):
        self.shutdown()
        self.server_close()


def pod(name, kind, group):
    labels = {"ray.io/node-type": kind, "ray.io/group": group}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [{"name": "ray"}]},
        "status": {"containerStatuses": [{"name": "ray", "state": {"running": {}}}]},
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pods = {"metadata": {"resourceVersion": "1"}, "items": self.server.pods}
        found = {RAY_CLUSTER: self.server.cluster, PODS: pods}.get(urlsplit(self.path).path)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send_error(403)
        elif found is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

    def do_PATCH(self):
        self.server.apply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def log_message(self, *_):
        pass
