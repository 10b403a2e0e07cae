"""Run `vllm-doctor docker` in a `RepairHarness`, and read the build context that it writes."""

import shlex
import sys

import trustme
import yaml

from tests.support.repair_harness import nightly

THIS_PYTHON = "{}.{}".format(*sys.version_info)
PYTHON = f"--python-version={THIS_PYTHON}"


class BuildContext:
    def __init__(self, harness, *arguments, output="out", **how):
        self.result = harness.doctor("docker", "-o", output, *arguments, **how)
        self.folder, self.words = harness.folder / output, self.result.words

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


def publish_nightly(harness, number):
    harness.index.publish("nightly", str(number) * 40, {"cu130": nightly(harness, number)})


def authority(folder, name="Example CA"):
    """The paths of a new self-signed certificate, and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    made = trustme.CA(organization_name=name)
    made.cert_pem.write_to_path(certificate)
    made.private_key_pem.write_to_path(key)
    return certificate, key
