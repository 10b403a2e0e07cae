"""The scripts that run in an image: the health check, the toolkit of links, and fetching nvcc."""

import hashlib
import os
import re
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from doctor.image.inside import health
from doctor.repair.cuda import toolkit
from tests.support.build_contexts import authority
from tests.support.native import library
from tests.support.running import ROOT

INSIDE = ROOT / "doctor/image/inside"


@contextmanager
def serving(address=("127.0.0.1", 0), status=200, tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status if self.path == "/health" else 404)
            self.end_headers()

    kind = socketserver.UnixStreamServer if isinstance(address, str) else socketserver.TCPServer
    with kind(address, Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield str(server.server_address[1])
        server.shutdown()


def problem(*flags, cwd=Path("/")):
    return health.problem(health.settings_in(["vllm", "serve", "m", *flags], cwd))


def test_health_follows_the_servers_own_flags(tmp_path, monkeypatch):
    with serving() as port:
        assert problem("--port", port) is None
        assert problem("--host", "0.0.0.0", f"--port={port}") is None
        (tmp_path / "c.yaml").write_text(f"model: m\nport: '{port}'  # ours\n")
        assert problem("--config", "c.yaml", cwd=tmp_path) is None
    assert "does not answer" in problem("--port", port)
    assert problem("--port", port, "--headless") is None
    with serving(status=503) as port:
        assert "503" in problem("--port", port)
    with serving(tls=authority(tmp_path)) as port:
        assert problem("--port", port, "--ssl_certfile", "x") is None
    monkeypatch.chdir(tmp_path)
    with serving("socket"):
        assert problem("--uds", "socket") is None


def test_a_stack_without_nvcc_still_gets_a_libcuda_for_triton_to_link(tmp_path):
    header = tmp_path / "site/triton/backends/nvidia/include/cuda.h"
    header.parent.mkdir(parents=True)
    header.write_text("int cuInit(unsigned flags);\n")
    assert not toolkit.assemble(tmp_path / "cuda", tmp_path / "site")
    template = (INSIDE.parent / "Dockerfile.in").read_text()
    stubs = re.search(r" LIBRARY_PATH=/opt/(\S+)", template)[1]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-z,defs", "-xc", "-", "-lcuda", "-o", tmp_path / "f.so"],
        input="int cuInit(unsigned); int f(void) { return cuInit(0); }",
        env={"PATH": os.environ["PATH"], "LIBRARY_PATH": str(tmp_path / stubs)},
        text=True,
        check=True,
    )
    assert b"libcuda.so.1" in (tmp_path / "f.so").read_bytes()


@pytest.mark.parametrize(
    ("available_gib", "limits", "jobs"),
    [
        (2000, {"memory.max": "max"}, 192),
        (41, {}, 10),
        (2000, {"memory.max": 32 << 30}, 8),
        (2000, {"memory/memory.limit_in_bytes": 16 << 30}, 4),
        (2000, {"memory/memory.limit_in_bytes": 9223372036854771712}, 192),
        (2000, {"memory.max": 1 << 30}, 1),
    ],
)
def test_as_many_compilers_run_as_fit_in_memory(tmp_path, available_gib, limits, jobs):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    files["proc/meminfo"] = f"MemTotal: 1 kB\nMemAvailable:   {available_gib << 20} kB"
    files["bin/nproc"] = "#!/bin/sh\necho 192"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / "bin/nproc").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    said = subprocess.check_output(["sh", INSIDE / "build-jobs.sh", tmp_path], env=env)
    assert int(said) == jobs


def test_the_entrypoint_limits_the_compilers_unless_the_user_has():
    def jobs(**env):
        command = [INSIDE / "entrypoint.sh", "printenv", "MAX_JOBS"]
        return int(subprocess.check_output(command, env={"PATH": "/usr/bin:/bin", **env}))

    assert 1 <= jobs() <= os.cpu_count()
    assert jobs(MAX_JOBS="999") == 999


def test_the_toolkit_is_links_and_a_stub_that_the_linker_keeps(tmp_path):
    site, root = tmp_path / "site", tmp_path / "cuda"
    runtime = library(site / "nvidia/cuda_runtime/lib/libcudart.so.12", defines=["cudaFree"])
    header = site / "nvidia/cuda_runtime/include/cuda.h"
    header.parent.mkdir()
    header.write_text("#define cuMemFree cuMemFree_v2\nint cuMemFree(void); int cudaFree(void);\n")
    root.mkdir()
    assert not toolkit.assemble(root, site)
    assert not list(root.iterdir())

    (site / "nvidia/cu13/bin").mkdir(parents=True)
    (site / "nvidia/cu13/bin/nvcc").touch()
    assert toolkit.assemble(root, site)
    assert (root / "lib64/libcudart.so").samefile(runtime)
    source = '#include "cuda.h"\nint f(void) { return cuMemFree() + cudaFree(); }'
    flags = [f"-I{root}/include", f"-L{root}/lib64", f"-L{root}/lib64/stubs", "-lcudart", "-lcuda"]
    command = [
        "cc",
        "-shared",
        "-fPIC",
        "-Wl,--as-needed,-z,defs",
        "-xc",
        "-",
        *flags,
        "-o",
        "f.so",
    ]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    assert b"libcuda.so.1" in (tmp_path / "f.so").read_bytes()


@pytest.mark.parametrize(
    ("served", "login", "said"),
    [
        (b"other bytes", "s3cret", "does not have the pinned hash"),
        (b"the package", "wrong", "could not be fetched"),
    ],
)
def test_nvcc_is_fetched_with_a_login_and_only_if_its_hash_holds(
    index, tmp_path, served, login, said
):
    index.files["/channel/linux-64/nvcc.conda"], index.login = served, "me:s3cret"
    digest = hashlib.sha256(b"the package").hexdigest()
    (tmp_path / "pins").write_text(f"linux-64/nvcc.conda {digest}\n")
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {login}\n")
    env = {"CONDA_CHANNEL": f"{index.root}/channel/", "NETRC": str(tmp_path / "netrc")}
    command = [
        sys.executable,
        "-I",
        Path(toolkit.__file__).with_name("conda_packages.py"),
        "pins",
        "cuda",
    ]
    result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert said in result.stderr
    assert not (tmp_path / "cuda").exists()


def test_the_constraints_are_what_is_installed(stack):
    command = [stack.python, "-I", INSIDE / "constraints.py"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"torch===2.6.0", "vllm==0.8.5", "transformers==4.51.3"} <= set(lines)
