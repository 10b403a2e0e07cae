"""Build contexts from a `Clinic`'s index."""

import shlex
import subprocess
import sys

import yaml

from tests.support.clinic import nightly

THIS_PYTHON = "{}.{}".format(*sys.version_info)
PYTHON = f"--python-version={THIS_PYTHON}"


class Context:
    def __init__(self, clinic, *arguments, output="out", **how):
        self.result = clinic.doctor("docker", "-o", output, *arguments, **how)
        self.folder, self.words = clinic.folder / output, self.result.words

    def text(self, name):
        return (self.folder / name).read_text()

    @property
    def dockerfile(self):
        return self.text("Dockerfile")

    @property
    def service(self):
        return yaml.safe_load(self.text("compose.yaml"))["services"]["vllm"]

    @property
    def run_line(self):
        """As a shell reads what was printed."""
        lines = self.result.stdout.replace("\\\n", "").splitlines()
        return shlex.split(next(line for line in lines if " run --rm " in line))

    def holds(self, secret):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return secret in self.words or any(secret.encode() in f.read_bytes() for f in files)


def publish_nightly(clinic, number):
    clinic.index.publish("nightly", str(number) * 40, {"cu130": nightly(clinic, number)})


def authority(folder, name="Example CA"):
    """The paths of a new self-signed certificate for loopback, and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
