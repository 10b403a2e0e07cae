"""Whoever follows the first remedy again and again soon has a stack that works, or is told that
there is none.

The machines are the rigs. Each install has the kernels, models and flags of a real release, from
the release table and index, and each command is read by the real parser and put to the chooser
that `fix` asks.
"""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from doctor.analysis.published import with_published_release
from doctor.analysis.stacks.compatibility import without_display_cards
from doctor.analysis.stacks.machine import machine_of
from doctor.analysis.stacks.table import build_of, find_release, table
from doctor.app.releases import Wanted, with_published
from doctor.causes.launch import model_too_new
from doctor.causes.packages import vllm_missing
from doctor.cli.parser import parser_for
from doctor.engine.catalog import PREFLIGHT_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Severity, Tag
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.plan import StackRequest
from doctor.repair.release_choice import ReleaseChoice
from doctor.snapshot import store
from doctor.snapshot.fact import known
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.python import VllmImports
from tests.support import models, rigs, running
from tests.support.launches import launch

MODELS = {
    "none": None,
    "Llama 3": models.LLAMA_3_8B,
    "Qwen3": models.QWEN3_8B,
    "Qwen3.5, GPTQ": models.QWEN3_5_35B_GPTQ,
}
OF_THE_STACK = [
    rule
    for rule in PREFLIGHT_RULES
    if Tag.INCOMPATIBLE_MACHINE in rule.cause.tags
    or rule.cause in (model_too_new.cause, vllm_missing.cause)
]
STARTS = [None, *(release.version for release in table().releases)]
FIX = parser_for(["fix"])


@cache
def of_the_rig(rig):
    with tempfile.TemporaryDirectory() as folder:
        quick = rigs.starting_in(0, rig, Path(folder))
        command = [running.WITH_RIG, quick, running.DOCTOR, "snapshot", "--python", sys.executable]
        saved = store.load(running.run(command, rig=None).stdout.encode())
    if saved.gpus.value is None:
        pytest.skip("this user cannot make a mount namespace")
    return {name: getattr(saved, name) for name in ("driver", "gpus", "driver_libraries")}


def installed(rig, model, version, compat):
    """The snapshot of a venv with that release, and with that forward-compatibility package."""
    facts = dict(of_the_rig(rig))
    if compat:
        path = f"/srv/venv/cuda-compat/libcuda.so.{compat.version}"
        library = DriverLibrary("libcuda.so.1", path, "LD_LIBRARY_PATH", compat.version)
        facts["driver_libraries"] = known((library, *facts["driver_libraries"].value))
    snapshot = launch("", MODELS[model] or {}, **facts)
    snapshot = snapshot if MODELS[model] else replace(snapshot, serving=None)
    if version is None:
        return replace(
            snapshot, distributions=known(()), vllm_imports=known(VllmImports(None, None))
        )
    published = with_published_release(with_published(snapshot, Wanted(version, "")))
    return replace(published, release=None, vllm_imports=snapshot.vllm_imports)


@cache
def first_advice(rig, model, version, compat):
    """The first error's remedy, or that of a model that vLLM lacks, which may be a warning."""
    report = diagnose(installed(rig, model, version, compat), rules=OF_THE_STACK)
    assert not any("bug in vllm-doctor" in failure for failure in report.failures)
    stopping = (
        f for f in report.findings if f.severity is Severity.ERROR or f.id == "model-too-new"
    )
    return next((finding.instructions for finding in stopping if not finding.caused_by), None)


def followed(command, rig, model, version, compat):
    """The release and the package that the command ends in. `fix` must not refuse it."""
    args = FIX.parse_args(command[1:])
    machine = without_display_cards(machine_of(installed(rig, model, version, compat)))
    builder = LockBuilder(None, machine, None, None, None, (), True)
    choice = ReleaseChoice(builder, StackRequest(vllm=args.vllm, cuda_compat=args.cuda_compat))
    build = build_of(find_release(args.vllm or version))
    assert choice.blockers(build) == []
    return build.version, choice.compat(build) or compat


@pytest.mark.parametrize("rig", rigs.HEALTHY)
def test_the_first_remedy_ends_within_two_steps(rig):
    longest = 0
    for model in MODELS:
        for start in STARTS:
            state, steps = (start, None), 0
            while (advice := first_advice(rig, model, *state)) and advice.commands:
                assert advice.commands[0][:2] == ("vllm-doctor", "fix")
                steps += 1
                assert steps <= 2, (model, start, advice)
                state = followed(advice.commands[0], rig, model, *state)
            if advice and not advice.env:
                assert re.search(r"No (known )?release .*runs on this", advice.summary), (
                    model,
                    start,
                    advice,
                )
            longest = max(longest, steps)
    assert longest or rig == "3090-r470"


def test_an_a100_on_535_is_sent_to_the_release_that_loads_its_model():
    assert "0.19.1" in first_advice("a100-r535", "none", None, None).commands[0]
    advice = first_advice("a100-r535", "Qwen3.5, GPTQ", "0.8.5.post1", None)
    assert advice.commands[0][-4:] == ("--vllm", "0.19.1", "--model", "/models/it")
    assert "released 2026-04-18" in advice.summary
    assert "security advisories: 14 as of 2026-07-23" in advice.summary


def test_the_driver_that_is_named_is_the_last_one_needed():
    assert "driver to 595 or newer" in first_advice("rtx5090-r570", "none", "0.35.0", None).summary


@pytest.mark.parametrize("rig", rigs.HEALTHY)
def test_cuda_compat_is_named_only_for_data_centre_gpus(rig):
    advice = first_advice(rig, "none", "0.35.0", None)
    names = " ".join(gpu.name for gpu in of_the_rig(rig)["gpus"].value)
    is_named = bool(advice) and "--cuda-compat" in advice.summary
    assert not (is_named and "GeForce" in names)
    assert is_named or rig not in ("a100-r535", "2xa10", "4xh20", "t4")
