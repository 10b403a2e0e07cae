"""Images of a tiny vLLM, really built and run. `scripts/try-images.sh` sets that up."""

import json
import os
import re
import subprocess
import time

import pytest

from tests.support import containers
from tests.support.build_contexts import PYTHON
from tests.support.containers import CA_FILE, Image, podman
from tests.support.index import Index
from tests.support.running import DOCTOR

pytestmark = pytest.mark.skipif(
    os.environ.get("VLLM_DOCTOR_IMAGE") != "small", reason="run by scripts/try-images.sh"
)

TAG, PASSWORD = "localhost/small:1", "s3cret-of-the-index"
ABOUT = """it's "$HOME" ${X:?} `id` \\ é @PYTHON@"""
SERVER = """
import http.server, json, os, signal, sys
if "serve" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(42))
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
    server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler)
    print(json.dumps([os.getpid(), sys.argv[1:]]), flush=True)
    server.serve_forever()
"""


class ImageBuilder:
    """The stack is on an index that demands a password. The doctor's own needs are not."""

    def __init__(self, folder, wheel_builder):
        self.folder, self.wheels, self.index = folder, wheel_builder, Index()
        torches = [wheel_builder.torch("2.6.0"), wheel_builder.torch("2.7.0", new_abi=True)]
        self.index.add(
            *wheel_builder.cuda(), *torches, wheel_builder.pure("transformers", "4.51.3")
        )
        self.index.add(wheel_builder.vllm("0.8.5", "2.6.0", code=SERVER, needs_driver=True))
        self.index.add(wheel_builder.pure("small-plugin", "1", requires=["torch"]))
        self.index.add(wheel_builder.pure("small-greedy", "1", requires=["torch>=2.7"]))
        self.index.login = f"me:{PASSWORD}"
        self.address = self.index.url.replace("//", f"//{self.index.login}@")
        self.env = {"UV_INDEX": self.address}
        command = [DOCTOR, "lock", "--vllm=0.8.5", PYTHON]
        text = subprocess.check_output(command, env={**os.environ, **self.env}, text=True)
        self.lock = folder / "lock.txt"
        self.lock.write_text(re.sub(r"# about: .*", lambda _: f"# about: {ABOUT}", text))

    def build(self, name, *arguments, **how):
        flags = ("--engine=podman", f"--lock={self.lock}", f"--ca-cert={CA_FILE}", *arguments)
        tag = f"localhost/{name}:1"
        return containers.build(self.folder / name, tag, *flags, env=self.env, **how)


@pytest.fixture(scope="module")
def builder(tmp_path_factory, wheel_builder):
    made = ImageBuilder(tmp_path_factory.mktemp("builder"), wheel_builder)
    yield made
    made.index.close()


@pytest.fixture(scope="module")
def image(builder, tmp_path_factory):
    builder.build("small")
    return Image(TAG, tmp_path_factory.mktemp("driver"))


def layers(tag):
    return json.loads(podman("image", "inspect", tag).stdout)[0]["RootFS"]["Layers"]


def test_the_labels_stay_text_and_the_runtime_is_told(image):
    facts = image.inspect()
    assert facts["Labels"]["org.opencontainers.image.description"] == ABOUT
    assert "debian:" in facts["Labels"]["org.opencontainers.image.base.name"]
    wanted = {"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"}
    assert wanted <= set(facts["Config"]["Env"])
    assert image.run("id", "-u").stdout == "2000\n"


def test_the_password_is_in_no_layer_and_no_history(image, tmp_path):
    podman("save", "--output", tmp_path / "image.tar", TAG)
    saved = (tmp_path / "image.tar").read_bytes()
    assert b"vllm-doctor lock, format" in saved
    assert PASSWORD.encode() not in saved


@pytest.mark.parametrize("user", [(), ("--user=4321:4321", "--passwd=false")])
def test_vllm_is_process_1_healthy_and_stoppable(image, user):
    with image.running("a model", "--port", "9123", flags=user) as name:
        while not (said := podman("logs", name).stdout):
            assert podman("inspect", "--format={{.State.Running}}", name).stdout == "true\n"
            time.sleep(0.2)
        assert json.loads(said) == [1, ["serve", "a model", "--port", "9123"]]
        podman("healthcheck", "run", name)
        podman("stop", name)
        assert podman("inspect", "--format={{.State.ExitCode}}", name).stdout == "42\n"


def test_with_no_server_it_is_not_healthy(image):
    result = image.run("python", "/opt/vllm-doctor/inside/health.py", expect=1)
    assert "does not answer" in result.words


def test_any_user_can_write_to_new_volumes(image):
    caches = "/home/vllm/.cache"
    flags = ("--user=4321:4321", f"--volume=k:{caches}", f"--volume=m:{caches}/huggingface")
    image.run("touch", f"{caches}/a", f"{caches}/huggingface/a", flags=flags)
    podman("volume", "rm", "k", "m")


def test_a_forgotten_gpus_flag_is_explained(image):
    assert "Start the container with --device" in image.run("m", rig=None, expect=1).words


def test_a_derived_image_adds_packages_but_cannot_swap_torch(image, builder, tmp_path):
    def derive(package, expect):
        step = f"RUN uv pip install --default-index {builder.address} {package}"
        (tmp_path / "Dockerfile").write_text(f"FROM {TAG}\n{step}\n")
        return podman("build", "--network=host", "--format=docker", tmp_path, expect=expect)

    assert "+ small-plugin==1" in derive("small-plugin", 0).words
    assert "unsatisfiable" in derive("small-greedy", 1).words


def test_an_added_package_shares_the_large_layer(image, builder):
    local = builder.wheels.pure("small-local", "1")
    result = builder.build("more", "--with=small-plugin", f"--with=small-local @ {local.as_uri()}")
    assert "+ small-plugin==1" in result.stderr
    assert "+ torch" not in result.stderr
    assert layers("localhost/more:1")[: len(layers(TAG)) - 2] == layers(TAG)[:-2]
    run = ("run", "--rm", "--network=none", "localhost/more:1")
    podman(*run, "python", "-c", "import small_plugin, small_local")


def test_the_build_fails_if_the_binaries_do_not_resolve(image, builder):
    wrong = builder.folder / "wrong.txt"
    text = re.sub(r"\ntorch==2.6.0[^#]*?\n(?=\w)", "\ntorch==2.7.0\n", builder.lock.read_text())
    wrong.write_text(text)
    assert "cannot work" in builder.build("wrong", f"--lock={wrong}", expect=2).stderr
    result = builder.build("wrong", f"--lock={wrong}", "--force", expect=2)
    assert "error: torch-abi-mismatch" in result.stderr
    podman("image", "exists", "localhost/wrong:1", expect=1)


@pytest.mark.parametrize("argument", ["UV_DEFAULT_INDEX", "APT_MIRROR"])
def test_a_login_in_a_build_argument_is_refused(image, builder, argument):
    flags = (
        f"--build-arg={argument}={builder.address}",
        "--format=docker",
        builder.folder / "small",
    )
    assert re.search(r"login\.", podman("build", *flags, expect=1).stderr)


def test_cuda_compat_is_what_the_loader_finds(builder, tmp_path):
    builder.build("compat", "--cuda-compat")
    program = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    image = Image("localhost/compat:1", tmp_path)
    assert "/opt/cuda/compat/libcuda.so.575" in image.run("python", "-c", program, rig=None).stdout
