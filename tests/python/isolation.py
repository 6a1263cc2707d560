"""A network of its own, for a test whose launcher listens on every interface."""

import shutil
import subprocess

ONE_HOST = 'ip link set lo up; GLOO_SOCKET_IFNAME=lo "$@"'


def isolated(test):
    """The start of a command, to be followed by a shell script and its arguments."""
    unshare = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("ip") or subprocess.run([*unshare, "true"]).returncode != 0:
        test.skipTest("it takes the program ip, and the right to make namespaces")
    return [*unshare, "sh", "-ec"]
