"""`VLLM_*` variables, judged by reading an `envs.py` and compared with running it."""

import os
from unittest import mock

import pytest

from doctor.collect.environment.vllm_variables import read_vllm_variables
from tests.support.snapshots import found, machine

ENVS = """\
import os

def maybe_convert_bool(value):
    return None if value is None else bool(int(value))

def env_with_choices(env_name, default, choices, case_sensitive=True):
    def read():
        fold = str if case_sensitive else str.lower
        return [*map(fold, choices() if callable(choices) else choices)].index(
            fold(os.getenv(env_name))
        )
    return read

def port():
    text = os.getenv("VLLM_PORT", "0")
    try:
        return int(text)
    except ValueError:
        raise ValueError("no port")

def lenient():
    try:
        return int(os.getenv("VLLM_LENIENT"))
    except ValueError:
        return 0

def enable_envs_cache():
    pass

removed_environment_variables: dict[str, str] = {
    "VLLM_GONE": (
        "Use a "
        "flag."
    ),
}

environment_variables: dict[str, object] = {
    # A comment.
    "VLLM_SWITCH":
    lambda: bool(int(os.getenv("VLLM_SWITCH", "0"))),
    "VLLM_WORD": lambda: os.getenv("VLLM_WORD", "").lower() in ("1", "true"),
    "VLLM_RATIO": lambda: float(os.environ.get("VLLM_RATIO", "0.5")),
    "VLLM_MAYBE": lambda: maybe_convert_bool(os.getenv("VLLM_MAYBE")),
    "VLLM_IF_SET": lambda: int(os.environ["VLLM_IF_SET"]) if "VLLM_IF_SET" in os.environ else 0,
    "VLLM_IF_ANY": lambda: int(v) if (v := os.getenv("VLLM_IF_ANY", "").strip()) else None,
    "VLLM_AUTO": lambda: 0 if os.getenv("VLLM_AUTO") == "auto" else int(os.getenv("VLLM_AUTO")),
    "VLLM_COMPARED": lambda: int(os.getenv("VLLM_COMPARED") == "1"),
    'VLLM_PORT': port,
    "VLLM_LENIENT": lenient,
    "VLLM_MODE": env_with_choices("VLLM_MODE", "fork", ["fork", "auto"]),
    "VLLM_ANY_CASE": env_with_choices("VLLM_ANY_CASE", None, ["auto"], case_sensitive=False),
    "VLLM_LATE": env_with_choices("VLLM_LATE", None, lambda: ["auto"]),
}
"""
UNCLEAR = {"VLLM_AUTO", "VLLM_LATE"}
TABLE = {}
exec(ENVS, TABLE)


@pytest.mark.parametrize("name", TABLE["environment_variables"])
def test_reading_agrees_with_running(tmp_path, name):
    (tmp_path / "envs.py").write_text(ENVS)
    for value in ("1", " 2 ", "", "true", "0.5", "auto", "AUTO", "tcp://10.0.0.1:80"):
        env = {name: value}
        with mock.patch.dict(os.environ, env):
            try:
                TABLE["environment_variables"][name]()
                expected = []
            except ValueError:
                expected = [] if name in UNCLEAR else ["error env-invalid"]
        variables = read_vllm_variables(str(tmp_path), env)
        assert found(machine(env=env, vllm_variables=variables)) == expected, value


def test_from_the_shell_to_the_remedy(stack):
    stack.write("vllm/envs.py", ENVS)
    assert stack.check(env={"VLLM_SWITCH": "True"}).mended == {"VLLM_SWITCH": "1"}
    assert stack.check(env={"VLLM_MODE": '"Fork"'}).mended == {"VLLM_MODE": "fork"}
    assert "Kubernetes" in stack.check(env={"VLLM_PORT": "tcp://10.0.0.1:80"}).words
    assert "Use a flag." in stack.check(env={"VLLM_GONE": "1"}).words


def test_a_release_that_reads_lazily_only_warns(stack):
    stack.write("vllm/envs.py", ENVS.replace("enable_envs_cache", "other"))
    assert stack.check(env={"VLLM_SWITCH": "on"}).graded == ["warning env-invalid"]
    stack.write("vllm/logger.py", "print(envs.VLLM_SWITCH)\n")
    assert stack.check(env={"VLLM_SWITCH": "on"}).graded == ["error env-invalid"]


def test_unknown_names(stack):
    stack.write("vllm/envs.py", ENVS)
    stack.write("vllm/far/away.py", "os.getenv('VLLM_ELSEWHERE')\n")
    report = stack.check(env={"VLLM_SWICH": "1"})
    assert report.graded == ["warning env-invalid"]
    assert "it does read VLLM_SWITCH" in report.words
    others = ("VLLM_ELSEWHERE", "VLLM_SERVICE_HOST", "VLLM_PORT_80_TCP_ADDR", "VLLM_DOCTOR_HOME")
    assert stack.check(env=dict.fromkeys(others, "1")).findings == []


def test_an_envs_file_of_another_shape_is_not_guessed_at(stack):
    report = stack.check(env={"VLLM_SWITCH": "on"})
    assert (report.findings, list(report.not_checked)) == ([], ["env-invalid"])
