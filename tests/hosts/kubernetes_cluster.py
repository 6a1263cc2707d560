"""Kubernetes' real API server, controller manager and scheduler, with this module playing the nodes and DNS.

A pod is its command in namespaces of its own, with an address on the bridge of network.py. Its image is this machine.
"""

import base64
import http.server
import itertools
import json
import os
import shlex
import signal
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

from network import CONGRU, ROOT, eventually, ip, run, signal_each

PROGRAMS = ROOT / "build" / "kubernetes" / "bin"
HEAD, TOKEN, KUBELET_PORT = "10.77.0.1", "test-token", 10250
PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


def start_control_plane(folder):
    """Returns a function that calls the API."""
    key, certificate, kubeconfig = folder / "api.key", folder / "api.crt", folder / "kubeconfig"
    subject = ("-subj", "/CN=test", "-keyout", key, "-out", certificate)
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, capture_output=True)
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    server = f"https://{HEAD}:6443"
    config = {
        "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig.write_text(json.dumps(config))
    os.environ.update(KUBECONFIG=str(kubeconfig), KUBECACHEDIR=str(folder / "cache"))
    os.environ["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"
    unverified = ssl._create_unverified_context()

    def call(path, body=None, method=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
        request = urllib.request.Request(server + path, body and json.dumps(body).encode(), headers, method=method)
        with urllib.request.urlopen(request, context=unverified, timeout=30) as reply:
            return json.load(reply)

    def start(program, *flags):
        with (folder / f"{program}.log").open("w") as log:
            subprocess.Popen([program, *flags], stdout=log, stderr=log)

    start("etcd", f"--data-dir={folder}/etcd")
    start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={HEAD}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.78.0.0/24",
        "--kubelet-preferred-address-types=InternalIP",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
    )
    ready = ("kubectl", "get", "namespace", "default")
    eventually(lambda: subprocess.run(ready, capture_output=True).returncode == 0, "the API server's start")
    common = (f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0")
    start(
        "kube-controller-manager", *common, "--controllers=job,garbagecollector,endpointslice,persistentvolume-binder"
    )
    start("kube-scheduler", *common)
    return call


class Pod:
    def __init__(self, cluster, pod, number):
        self.name, self.address = pod["metadata"]["name"], f"10.77.0.{number}"
        self.log = cluster.folder / f"{self.name}.log"
        self.link = f"pod{number}"
        self.stopping = self.reported = False
        ip(f"netns add {self.link}")
        ip(f"link add {self.link} type veth peer name eth0 netns {self.link}")
        ip(f"link set {self.link} master hub up")
        for line in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            ip(f"-n {self.link} {line}")
        (container,) = pod["spec"]["containers"]
        volumes = {volume["name"]: cluster.folder_of(volume) for volume in pod["spec"].get("volumes", [])}
        steps = [["hostname", self.name]]
        steps += [
            ["mount", "--bind", volumes[each["name"]], each["mountPath"]] for each in container.get("volumeMounts", [])
        ]
        steps += [["cd", container.get("workingDir", "/")]]
        steps += [["exec", *(word.replace("$$", "$") for word in container["command"] + container["args"])]]
        environment = {"PATH": f"{CONGRU.parent}:{os.environ['PATH']}", "PYTHONPATH": CONGRU.parent / "python"}
        for source in container.get("envFrom", []):
            environment |= cluster.secret(source["secretRef"]["name"])
        for variable in container.get("env", []):
            if reference := variable["valueFrom"].get("secretKeyRef"):
                environment[variable["name"]] = cluster.secret(reference["name"])[reference["key"]]
                continue
            label = variable["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
            environment[variable["name"]] = pod["metadata"]["labels"][label]
        isolated = ["ip", "netns", "exec", self.link, "unshare", "--uts", "--pid", "--fork", "--mount-proc"]
        script = " && ".join(shlex.join(map(str, words)) for words in steps)
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*isolated, "sh", "-c", script], stdout=log, stderr=log, env=environment)
        self.vanished = False

    def signal(self, number):
        """To its first process."""
        children = subprocess.run(["pgrep", "--parent", str(self.process.pid)], capture_output=True).stdout
        signal_each(children.split(), number)

    def vanish(self):
        """As when its node is switched off: nobody hears of it."""
        self.vanished = True
        ip(f"link set {self.link} nomaster")
        self.signal(signal.SIGKILL)

    def status(self):
        code = self.process.poll()
        container = {"name": "congru", "image": "congru", "imageID": "", "restartCount": 0, "ready": code is None}
        if code is None:
            running = [{**container, "state": {"running": {}}}]
            return {"phase": "Running", "podIP": self.address, "containerStatuses": running}
        # Kubernetes waits up to ten minutes before a Job's next pod. It counts from this time.
        long_ago = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3600))
        code = 128 + signal.SIGKILL if self.vanished or code < 0 else code
        state = {"terminated": {"exitCode": code, "finishedAt": long_ago}}
        return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{**container, "state": state}]}


class Cluster:
    """`volume` is the folder behind the claim "congru". Pods of the tasks in `held` do not start."""

    def __init__(self, folder, nodes):
        self.folder, self.volume, self.held, self.pods = folder, None, set(), {}
        self.failure = None
        self.numbers = itertools.count(10)
        # A copy, so that pods find a place for their job file, and names of Services.
        run("cp", "-a", "/etc", folder / "etc")
        (folder / "etc" / "congru").mkdir()
        (folder / "etc" / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        run("mount", "--bind", folder / "etc", "/etc")
        self.call = start_control_plane(folder)
        for name in nodes:
            self.add_node(name)
        size = {"accessModes": ["ReadWriteMany"]}
        volume = {**size, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/unused"}}
        self.call("/api/v1/persistentvolumes", {"metadata": {"name": "congru"}, "spec": volume})
        claim = {**size, "resources": {"requests": {"storage": "1Gi"}}}
        self.call("/api/v1/namespaces/default/persistentvolumeclaims", {"metadata": {"name": "congru"}, "spec": claim})
        for work in (self.play_nodes, self.serve_logs):
            threading.Thread(target=work, daemon=True).start()

    def add_node(self, name):
        room = {"cpu": "64", "memory": "64Gi", "pods": "100"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": HEAD}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        labels = {"kubernetes.io/hostname": name}
        self.call("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})

    def secret(self, name):
        data = self.call(f"/api/v1/namespaces/default/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def folder_of(self, volume):
        if "persistentVolumeClaim" in volume:
            # As the kubelet does for an fsGroup. Files may go meanwhile.
            subprocess.run(["chmod", "-R", "g+rwX", self.volume], capture_output=True)
            return self.volume
        name = volume["configMap"]["name"]
        (self.folder / name).mkdir(exist_ok=True)
        for file, text in self.call(f"/api/v1/namespaces/default/configmaps/{name}")["data"].items():
            (self.folder / name / file).write_text(text)
        return self.folder / name

    def play_nodes(self):
        while True:
            try:
                self.answer_names()
                for pod in self.call(PODS)["items"]:
                    if "nodeName" in pod["spec"]:
                        self.attend(pod)
            except urllib.error.HTTPError as error:
                if error.code != http.HTTPStatus.NOT_FOUND:
                    self.failure = error.read()
            time.sleep(0.15)

    def attend(self, pod):
        name, deleted = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
        if name not in self.pods and not deleted and pod["metadata"]["labels"]["congru/task"] not in self.held:
            self.pods[name] = Pod(self, pod, next(self.numbers))
        running = self.pods.get(name)
        if running and deleted and not running.stopping:
            running.stopping = True
            running.signal(signal.SIGTERM)
        status = running.status() if running else {"phase": "Failed" if deleted else "Pending"}
        if status["phase"] != pod["status"]["phase"]:
            self.call(f"{PODS}/{name}/status", {"status": status}, "PATCH")
        if deleted and status["phase"] != "Running":
            self.call(f"{PODS}/{name}?gracePeriodSeconds=0", method="DELETE")

    def answer_names(self):
        lines = ["127.0.0.1 localhost\n"]
        for each in self.call(SLICES)["items"]:
            service = each["metadata"]["labels"]["kubernetes.io/service-name"]
            lines += [f"{endpoint['addresses'][0]} {service}\n" for endpoint in each["endpoints"] or []]
        Path("/etc/hosts.new").write_text("".join(lines))
        Path("/etc/hosts.new").rename("/etc/hosts")

    def serve_logs(self):
        pods = self.pods

        class Logs(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                pod = pods[self.path.split("/")[3]]
                self.send_response(http.HTTPStatus.OK)
                self.end_headers()
                with pod.log.open("rb") as log:
                    while "follow=true" in self.path and pod.process.poll() is None:
                        self.wfile.write(log.read())
                        time.sleep(0.1)
                    self.wfile.write(log.read())

            def log_message(self, *words):
                pass

        server = http.server.ThreadingHTTPServer((HEAD, KUBELET_PORT), Logs)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "api.crt", self.folder / "api.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.serve_forever()

    def running(self, task=""):
        return [pod for name, pod in list(self.pods.items()) if task in name and pod.process.poll() is None]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        self.call(f"{PODS}/{pod.name}/eviction", eviction)

    def job_ends(self):
        """By name: "Complete", "Failed", or None while it runs."""
        ends = {}
        for job in self.call(JOBS)["items"]:
            kinds = {condition["type"] for condition in job["status"].get("conditions", [])}
            ends[job["metadata"]["name"]] = next(iter(kinds & {"Complete", "Failed"}), None)
        return ends

    def logs(self):
        newest = list(self.pods.values())[-6:]
        return "".join(
            [f"{self.failure or ''}\n", *(f"== {pod.name}\n{pod.log.read_text()[-1500:]}" for pod in newest)]
        )
