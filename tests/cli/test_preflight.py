"""The command as users run it."""

import json
import shlex
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from doctor.analysis.launch.secrets import without_launch_secrets
from doctor.engine.correction import corrected
from doctor.launch.docker import BadLine
from doctor.launch.shell import read_command
from doctor.report.launch import launch_report
from doctor.snapshot.capabilities import Flag
from tests.support import models
from tests.support.launches import findings, graded, launch, mended
from tests.support.running import doctor

SERVE = ("vllm", "serve", "./it")
DOCKER = "docker run --gpus all -v ./it:/model"
IMAGE = "vllm/vllm-openai:v0.8.5"


def command_of(checked):
    return checked.json["launch"]["corrected_command"]


def read_by_a_shell(line, env=None):
    """The words that `vllm` would get."""
    script = f"""vllm() {{ printf '%s\\0' vllm "$@"; }}\n{line}"""
    printed = subprocess.run(["bash", "-c", script], capture_output=True, env=env, check=True)
    return printed.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    ("line", "entry", "env"),
    [
        ("vllm serve m --port 1", "serve", {}),
        ("A=1 B='x y' /v/bin/vllm serve m --port 1", "serve", {"A": "1", "B": "x y"}),
        ("env A= nohup vllm serve m --port 1", "serve", {"A": ""}),
        ("uv run vllm serve m --port 1", "serve", {}),
        ("\N{BYTE ORDER MARK}$ vllm serve m \\ \r\n  --port\N{NO-BREAK SPACE}1\r\n", "serve", {}),
        ("# as on the page\nvllm serve 'm' \\\n --port \"1\"", "serve", {}),
        ("python3 -u -m vllm.entrypoints.openai.api_server m --port 1", "module", {}),
        ("sudo docker run -itd --rm -p8000:8000 --name=x image m --port 1", "image", {}),
        ("podman run --entrypoint vllm image serve m --port 1", "serve", {}),
        ("docker run vllm-base:0.34.0-cu130 serve m --port 1", "serve", {}),
        ("docker container run image vllm serve m --port 1", "serve", {}),
    ],
)
def test_each_form_of_a_launch(line, entry, env):
    command = read_command([line], {}, None)
    assert (command.arguments, command.entry, command.env) == (("m", "--port", "1"), entry, env)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "ls",
        "vllm chat",
        "python x.py",
        "vllm serve $M",
        "vllm serve m | tee",
        "vllm serve 'm",
        "docker run --rm",
        "docker run i bash -c x",
        "docker run i bench throughput",
    ],
)
def test_what_is_no_launch_is_refused(line):
    with pytest.raises(BadLine):
        read_command([line], {}, None)


def test_a_refusal_is_one_line_and_status_2(preflight):
    for words in (("ls", "-l"), ("vllm", "serve", *["x"] * 3000)):
        result = preflight(*words)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert doctor("preflight").returncode == 2


def test_the_report_gives_the_command_and_then_draws_the_budget(preflight):
    flags = (
        "--dtype",
        "bf16",
        "--hf-overrides",
        '{"note": "a  b"}',
        "-tp",
        "2",
        "--revision",
        "x" * 40,
    )
    result = preflight(*SERVE, *flags, form="text")
    assert result.returncode == 1
    (bar,) = (line.strip() for line in result.stdout.splitlines() if line.startswith("    ["))
    assert "".join(dict.fromkeys(bar)) == "[WKAG.]"
    printed = result.stdout[result.stdout.rindex("    vllm serve") :].partition("\n\n")[0]
    assert result.stdout.index(printed) < result.stdout.index(bar)
    words = read_by_a_shell(printed)
    assert words == [*SERVE, "--dtype", "bfloat16", *flags[2:]]
    assert preflight(*words).findings == []
    assert shlex.join(words) in preflight(*SERVE, *flags, form="markdown").stdout


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0-")), max_size=3))
def test_a_shell_reads_the_corrected_command_back_unchanged(values):
    words = [word for value in [*values, "~/x"] for word in ("--revision", value)]
    snapshot = launch(f"vllm serve /m -tp 0 {shlex.join(words)}", models.QWEN3_06B)
    line = launch_report(snapshot, corrected(snapshot)).document.corrected_command
    assert read_by_a_shell(line)[5:] == words


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_no_secret_is_printed(form, preflight, tmp_path):
    (tmp_path / "c.yaml").write_text("api_key: planted-in-file\nlog-level: INFO\n")
    flags = ("--api-kye", "planted-typo", "--api-key=planted-flag", "--config", "c.yaml")
    json_flag = ("--hf-overrides", "{'password': 'planted-json', 'u': 'https://a:planted@h/'}")
    docker = (*DOCKER.split(), "-e", "HF_TOKEN=planted-1", "--env=MY_SECRET=planted-2", IMAGE)
    for words in (
        ("HF_TOKEN=planted-env", *SERVE, *flags, *json_flag),
        (*docker, "--model", "/model", "-tp", "3", "--api-key", "planted"),
    ):
        result = preflight(*words, form=form)
        output = json.dumps(result.json) if form == "json" else result.stdout
        assert ":?}" in output
        assert "planted" not in output + result.stderr


@pytest.mark.parametrize("secret", ["planted", "zq9"])
@pytest.mark.parametrize(
    "given",
    [
        "\N{EM DASH}api-key KEY",
        "\N{EN DASH}\N{EN DASH}api\N{NON-BREAKING HYPHEN}key=KEY",
        "'--api-key KEY'",
        "' --hf-token KEY'",
        "--api-key\N{NO-BREAK SPACE}KEY",
        "--served-model-name a \N{EM DASH}api-key KEY",
        "-api-key KEY",
        "api-key KEY",
        "--api KEY",
        "--hf-tokn KEY",
        "--api-key:KEY",
    ],
)
def test_a_value_after_anything_like_a_secrets_flag_is_hidden(given, secret, tiny):
    flags = f"-tp 0 {given.replace('KEY', secret)}"
    for snapshot in (
        launch(flags, models.QWEN3_06B, **tiny),
        launch(f"{DOCKER} {IMAGE} --model /model {flags}", models.QWEN3_06B),
    ):
        report = without_launch_secrets(findings(snapshot), snapshot)
        printed = [(f.title, f.evidence, f.instructions) for f in report]
        assert secret not in repr([printed, launch_report(snapshot, corrected(snapshot))])


def test_a_flag_that_only_ends_like_a_secrets_is_shown(tiny):
    flags = (*tiny["vllm_parser"].value.flags, Flag(("--max-num-batched-tokens",), kind="int"))
    parser = replace(tiny["vllm_parser"].value, flags=flags)
    snapshot = launch("--max-num-batched-token=4096", models.QWEN3_06B, vllm_parser=parser)
    assert launch_report(snapshot, None).document.command.endswith("-token=4096")


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("device=0,1", '"device=0,1"'),
        ("device=1,0", '"device=1,0"'),
        ('device="0,1"', '"device=0,1"'),
        ("'device=0,1'", '"device=0,1"'),
        ("0,1", '"device=0,1"'),
        ("device=GPU-0bc00000,GPU-1bc00000", '"device=GPU-0bc00000,GPU-1bc00000"'),
        ("ALL", "all"),
        ('"device=0,1"', None),
        ('"device=0,1",capabilities=compute', None),
        ('all,"capabilities=compute,utility"', None),
        ("count=2", None),
        ("device=0", None),
    ],
)
def test_gpus_is_read_as_docker_reads_it(value, meant):
    line = f"docker run --gpus {shlex.quote(value)} --ipc host {IMAGE} --model /model"
    snapshot = launch(line, models.QWEN3_06B, count=2)
    assert graded(snapshot) == (["error flag-invalid"] if meant else [])
    if meant:
        words = corrected(snapshot).snapshot.serving.command.words
        assert words == (
            "docker",
            "run",
            "--ipc",
            "host",
            "--gpus",
            meant,
            IMAGE,
            "--model",
            "/model",
        )


def test_the_correction_keeps_a_yarn_context_and_no_flag_that_the_image_lacks():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    flags = f"--rope-scaling '{json.dumps(yarn)}' --max-model-len 131072 --swap-space 4"
    line = f"docker run --gpus all vllm/vllm-openai:v0.35.0 /model {flags}"
    overrides = json.dumps({"rope_scaling": yarn, "max_position_embeddings": 131072})
    assert mended(launch(line, models.QWEN3_06B)) == (
        f"--hf-overrides '{overrides}' --max-model-len 131072"
    )


def test_a_secrets_variable_restores_it_or_stops_the_shell(preflight):
    line = command_of(preflight(*SERVE, "--api-key", "a b", "--dtype", "bf16"))
    assert read_by_a_shell(line, {"VLLM_API_KEY": "a b"})[3:5] == ["--api-key", "a b"]
    with pytest.raises(subprocess.CalledProcessError):
        read_by_a_shell(line, {})


def test_what_check_finds_is_included(preflight):
    checked = preflight(*SERVE, "--what", rig="3090-r470")
    assert checked.roots[:2] == ["driver-too-old", "flag-unknown"]


def test_leading_variables_choose_the_gpus(preflight):
    assert preflight(*SERVE, "-tp", "2").graded == []
    checked = preflight("CUDA_VISIBLE_DEVICES=1", *SERVE, "-tp", "2")
    assert checked.graded == ["error too-few-gpus"]
    assert command_of(checked) == "CUDA_VISIBLE_DEVICES=1 vllm serve ./it --tensor-parallel-size 1"


@pytest.mark.parametrize(
    ("data", "finding"),
    [
        (
            "\N{BYTE ORDER MARK}model: ./it\r\ntensor_parallel_size: 4 # all\r\n".encode(),
            "too-few-gpus",
        ),
        ("model: ./it\n".encode("utf-16"), "flag-invalid"),
        (b"model: [", "flag-invalid"),
        (b"- a list", "flag-invalid"),
        (None, "flag-invalid"),
    ],
)
def test_the_config_file(data, finding, preflight, tmp_path):
    if data:
        (tmp_path / "c.yaml").write_bytes(data)
    assert preflight("vllm", "serve", "--config", "c.yaml").roots == [finding]


def test_a_config_file_of_endless_aliases_is_not_unfolded(preflight, tmp_path):
    (tmp_path / "c.yaml").write_text("a: &a [*a, *a]")
    checked = preflight(*SERVE, "--config", "c.yaml")
    assert checked.verdict == "incomplete"
    assert "over the limits" in checked.not_checked["flag-invalid"]


def test_a_config_file_that_vllm_would_pass_over_is_judged_before_it_is_advised(
    preflight, tmp_path
):
    (tmp_path / "c.yaml").write_text("tensor-parallel-size: 4")
    checked = preflight(*SERVE, "--config=c.yaml")
    assert checked.graded == ["warning flag-invalid"]
    assert command_of(checked) == "vllm serve ./it --config c.yaml --tensor-parallel-size 2"


def test_a_port_that_is_taken(preflight, port):
    flags = ("--host", "127.0.0.1", "--port", port)
    assert preflight(*SERVE, *flags, host=["port-in-use"]).graded == []
    with socket.create_server(("127.0.0.1", int(port)), reuse_port=True):
        checked = preflight(*SERVE, *flags, host=["port-in-use"])
        assert checked.graded == ["error port-in-use"]
        assert preflight(*shlex.split(command_of(checked)), host=["port-in-use"]).graded == []
        published = f"{DOCKER} -p 127.0.0.1:{port}:8000 {IMAGE} --model /model"
        assert preflight(published, host=["port-in-use"]).graded == ["error port-in-use"]


def test_a_container_is_judged_without_the_hosts_vllm(preflight, stack):
    stack.forget("torch")
    checked = preflight(f"{DOCKER} acme/serving:1 --model /model --not-a-flag --dtype what")
    assert checked.graded == []
    assert "is not examined" in checked.not_checked["flag-unknown"]
    assert checked.json["subject"]["vllm"] is None
    checked = preflight(f"{DOCKER} {IMAGE} --model /model --not-a-flag --dtype what")
    assert checked.graded == ["error flag-unknown", "error flag-invalid"]
    assert checked.json["launch"]["memory"]["utilization"] == 0.9


@pytest.mark.parametrize(
    ("options", "found", "added"),
    [
        ("--gpus all --ipc=host", [], None),
        ("--runtime nvidia --shm-size 1g", [], None),
        ("--gpus all", ["warning shm-too-small"], f"--shm-size 8g {IMAGE}"),
        ("--shm-size 1g", ["warning too-few-gpus"], f"--gpus all {IMAGE}"),
        ("""--gpus '"device=1"' --shm-size 1g""", ["error too-few-gpus"], "parallel-size 1"),
        (
            "--gpus 2 -e CUDA_VISIBLE_DEVICES=0 --shm-size 1g",
            ["error too-few-gpus"],
            "parallel-size 1",
        ),
    ],
)
def test_a_container_has_what_its_options_give_it(options, found, added, preflight):
    host = [] if "ipc" in options else ["shm-too-small"]
    checked = preflight(
        f"docker run {options} -v ./it:/model {IMAGE} --model /model -tp 2", host=host
    )
    assert checked.graded == found
    if added:
        assert added in command_of(checked)
        assert preflight(command_of(checked), host=host).graded == []


def test_a_snapshot_plans_for_another_machine(preflight, stack, tmp_path):
    doctor("snapshot", "--python", stack.root, "-o", tmp_path / "there.json", rig="t4")
    there = {"options": ("--from", "there.json"), "python": None}
    checked = preflight(*SERVE, "--dtype", "bfloat16", "--what", **there)
    assert checked.roots == ["flag-unknown", "dtype-unsupported"]
    assert preflight("vllm", "serve", "/only/there", **there).graded == []
    unread = preflight("VLLM_USE_V1=0", "LD_LIBRARY_PATH=/opt/lib", *SERVE, **there).not_checked
    assert "VLLM_USE_V1" in unread["env-invalid"]
    assert "LD_LIBRARY_PATH" in unread["library-shadowing"]


def test_deep_asks_the_real_parser(preflight):
    def flag_findings(*flags, deep):
        checked = preflight(
            *SERVE, *flags, options=["--expect-gpus", "0", *(["--deep"] if deep else [])]
        )
        return [finding for finding in checked.graded if "flag" in finding]

    assert flag_findings("--from-a-plugin", "1", deep=False) == ["error flag-unknown"]
    assert flag_findings("--from-a-plugin", "1", deep=True) == []
    assert flag_findings("--picky", "x", deep=True) == ["error flag-invalid"]


def test_exec_becomes_the_command_as_given_unless_there_is_an_error(preflight, stack):
    script = stack.root / "bin/vllm"
    program = "import os, sys; print(os.environ['A'], sys.argv[1:]); sys.exit(7)"
    script.write_text(f"#!{stack.python}\n{program}\n")
    script.chmod(0o755)
    how = {"options": ["--exec"], "form": "text"}
    warned = preflight("A=1", *SERVE, "--swap-space", "4", **how)
    assert warned.returncode == 7
    assert warned.stdout.endswith("1 ['serve', './it', '--swap-space', '4']\n")
    for flags, more in ((["--dtype", "bf16"], []), (["--swap-space", "4"], ["--strict"])):
        stopped = preflight("A=1", *SERVE, *flags, options=["--exec", *more], form="text")
        assert (stopped.returncode, "['serve'" in stopped.stdout) == (1, False)
    # Without --python, the command's own program tells the environment.
    assert preflight("A=1", script, *SERVE[1:], python=None, **how).returncode == 7
