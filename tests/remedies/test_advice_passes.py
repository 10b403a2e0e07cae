"""Whatever the doctor advises passes the doctor. Locks are in `tests/repair`."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from doctor.analysis.launch.release import by_version
from doctor.app.releases import wanted_release, with_release
from doctor.engine.correction import corrected
from doctor.findings import Severity
from doctor.launch.shell import read_command
from doctor.remedies.actions import Require
from doctor.report.launch import launch_report
from doctor.snapshot.fact import known
from fuzz.machines import machines
from tests.causes.test_every_id import OF_CHECK, OF_PREFLIGHT, judged
from tests.causes.test_signatures import CAUSES, WARNINGS
from tests.support import models
from tests.support.launches import A10, H100, MIDDLE, NEW, OLD, T4, findings, launch
from tests.support.logs import explain
from tests.support.snapshots import dist

# What these variables change is gathered, so only a new run shows it. Their own tests make one.
GATHERED = {"LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_HOME", "PYTHONPATH", "VLLM_CACHE_ROOT", "CC"}


def a_version_in(specifier):
    bounds = re.findall(r"\d+(?:\.\d+)*", specifier)
    return next(SpecifierSet(specifier).filter([*bounds, "4.57.6", "1.26.4", "0.136.3"]))


def after(remedy, snapshot):
    """The snapshot once the remedy's variables are set and its versions installed."""
    env = {name: value for name, value in {**snapshot.env.value, **remedy.env}.items() if value}
    packages = {d.name: d for d in snapshot.distributions.value}
    for action in remedy.actions:
        for name, specifier in action.packages.items() if isinstance(action, Require) else ():
            packages[name] = dist(name, a_version_in(specifier))
    variables = tuple(v for v in snapshot.vllm_variables.value if v.name in env)
    changed = {"env": env, "distributions": tuple(packages.values()), "vllm_variables": variables}
    return replace(snapshot, **{name: known(value) for name, value in changed.items()})


def test_no_remedy_brings_a_finding_of_its_own_and_variables_and_versions_clear_theirs():
    faulty = [*(pair.make(pair.fires) for pair in OF_CHECK.values()), *machines()]
    cleared = set()
    for snapshot in faulty:
        before = judged(snapshot).findings
        for finding in before:
            remedy = finding.remedy
            if not (remedy.env or any(isinstance(a, Require) for a in remedy.actions)):
                continue
            now = judged(after(remedy, snapshot)).findings
            new = {f.id for f in now if f.severity is not Severity.INFO} - {f.id for f in before}
            assert new == set(), finding.title
            by_files = (
                snapshot.linkage.value.binaries or snapshot.deep or snapshot.numpy_users.value
            )
            if not (by_files or GATHERED & remedy.env.keys() or finding.id == "torch-cpu-build"):
                assert finding.title not in [f.title for f in now]
                cleared.add(finding.id)
    assert len(cleared) >= 6


def passes_as_printed(snapshot):
    """Whether there is a corrected command. It has to have no error when it is read back."""
    line = launch_report(snapshot, corrected(snapshot)).document.corrected_command
    if line:
        command = read_command([line], {}, None)
        serving = replace(snapshot.serving, command=command)
        again = replace(snapshot, serving=serving, env=known(command.env))
        again = with_release(again, wanted_release(None, command.container))
        assert [f.title for f in findings(again) if f.severity is Severity.ERROR] == [], line
        assert corrected(again) is None, line
    return bool(line)


def test_each_causes_corrected_command_passes():
    assert sum(passes_as_printed(pair.make(pair.fires)) for pair in OF_PREFLIGHT.values()) >= 12


OPTIONS = ["--gpus all", "--gpus device=0,1", "--gpus=0,1", "--ipc host", "--shm-size 1m"]
FLAGS = ["-tp 3", "-tp 8", "--dtype bfloat16", "--max-model-len 900k", "--swap-space 4"]
FLAGS += ["--rope-theta 1e6", "--enable-reasoning", "--gpu-memory-utilization 0.99"]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(OPTIONS), unique=True, max_size=2),
    st.lists(st.sampled_from(FLAGS), unique=True, max_size=4),
    st.sampled_from([OLD, MIDDLE, NEW]),
    st.sampled_from([T4, A10, H100]),
)
def test_a_corrected_docker_line_passes(options, flags, release, gpu):
    line = ["docker run", *options, f"vllm/vllm-openai:v{release} --model /m", *flags]
    passes_as_printed(launch(" ".join(line), models.QWEN3_8B, gpu, 4))


@pytest.mark.parametrize("release", [OLD, NEW])
def test_the_flags_that_explain_advises_are_the_releases_own(release):
    reports = (explain(case[1]) for case in (*CAUSES, *WARNINGS))
    advised = {word for r in reports for f in r.findings for word in f.instructions.flags}
    flags = {word for word in advised if word.startswith("--")}
    snapshot = launch("", models.QWEN3_8B, vllm=release)
    assert len(flags) >= 5
    assert {flag for flag in flags if not by_version(snapshot, "spellings", flag)} == set()
