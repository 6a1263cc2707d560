"""SeaweedFS on the host "head" of network.py, with the bucket "shop"."""

import json
import os
import subprocess

from network import CONGRU, ROOT, eventually

WEED = ROOT / "build" / "seaweedfs" / "bin" / "weed"
PYTHON = ROOT / "build" / "torch" / "bin" / "python"
VARIABLES = {
    "AWS_ENDPOINT_URL": "http://10.77.0.1:8333",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "the-key-of-the-test",
    "AWS_SECRET_ACCESS_KEY": "the-password-of-the-test",
}
MAKE_BUCKET = """
import os, pyarrow.fs
files = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
files.create_dir("shop")
files.open_output_stream("shop/ready").write(bytes(1 << 20))
"""


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        keys = {"accessKey": VARIABLES["AWS_ACCESS_KEY_ID"], "secretKey": VARIABLES["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        os.environ.update(VARIABLES, PYTHONPATH=str(CONGRU.parent / "python"))
        self.start()
        eventually(lambda: subprocess.run([PYTHON, "-c", MAKE_BUCKET], capture_output=True).returncode == 0, "a bucket")

    def start(self):
        flags = ["-ip=10.77.0.1", "-dir=.", "-s3", "-s3.config=s3.json", "-master.telemetry=false", "-volume.max=100"]
        flags += ["-master.volumeSizeLimitMB=100", "-volume.preStopSeconds=0"]
        # Its sockets in /tmp would be another test's too. The program itself may lie there.
        own_tmp = ["unshare", "-m", "sh", "-c", 'exec 3<"$0"; mount -t tmpfs none /tmp && exec /proc/self/fd/3 "$@"']
        words, only_path = [*own_tmp, WEED, "server", *flags], {"PATH": os.environ["PATH"]}
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log, env=only_path)

    def stop(self):
        self.process.kill()
        self.process.wait()
