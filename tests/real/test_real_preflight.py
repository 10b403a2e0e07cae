"""preflight against real vLLM: its parser, and its configuration on a simulated machine."""

import json
import os
import re
import shlex
from random import Random

import pytest

from doctor.cli.main import main
from doctor.engine.catalog import LAUNCH_RULES
from doctor.snapshot import store
from tests.support import generated, models
from tests.support.real import built
from tests.support.running import ROOT, Checked, doctor, run

RELEASES = ("healthy", "newest")
QUIET = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
LAUNCHES = int(os.environ.get("VLLM_DOCTOR_LAUNCHES", "60"))
OF_A_LAUNCH = {rule.id for rule in LAUNCH_RULES} | {"transformers-too-old"}
ABOUT_MEMORY = ("weights-oom", "kv-cache-too-small", "warmup-oom")
CITES_A_PLACE = r"(?:raises?|refuses|asserts|fail or wait) .*\bin (?:vllm/|\w+[._]\w+)"


def saved_snapshot(release, rig, folder):
    path = folder / "snapshot.json"
    assert doctor("snapshot", "--python", built(release), "-o", path, rig=rig).returncode == 0
    return path


def real_answers(release, rig, count, launches, folder):
    (folder / "launches.json").write_text(json.dumps(launches))
    script = ROOT / "tests/support/oracle.py"
    command = [built(release) / "bin/python", script, "launches.json", "answers.json", str(count)]
    result = run(command, rig=rig, env={**QUIET, "HOME": folder}, cwd=folder)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads((folder / "answers.json").read_text())


def is_a_fault(answer):
    """Some launches make vLLM start CUDA early, which a simulated machine cannot."""
    return answer is not None and "Found no NVIDIA driver" not in answer


@pytest.mark.parametrize("release", RELEASES)
def test_what_is_read_from_the_source_is_what_the_real_parser_has(release, tmp_path):
    snapshot = store.load(saved_snapshot(release, "8xh100", tmp_path).read_bytes())
    script = (ROOT / "doctor/collect/deep/parser_script.py").read_text()
    script += "import json; print(json.dumps(ask('serve', [])))"
    command = [built(release) / "bin/python", "-c", script]
    real = json.loads(
        run(command, rig="8xh100", env={**QUIET, "HOME": tmp_path}).stdout.splitlines()[-1]
    )
    parser, support = snapshot.vllm_parser.require(), snapshot.vllm_support.require()
    assert parser.doubt is None
    assert {(f.names, frozenset(f.negations), f.takes) for f in parser.flags} == {
        (tuple(f["names"]), frozenset(f["negations"]), f["takes"]) for f in real["flags"]
    }
    choices = {f["names"][0]: set(f["choices"]) for f in real["flags"]}
    read = {f.names[0]: set(f.choices) for f in parser.flags}
    # Its choices depend on the platform, and are left unjudged.
    assert not read.pop("--mm-processor-device", None)
    # vLLM 0.8.5 gives it V0's choices in some runs and V1's in others.
    varying = "--guided-decoding-backend"
    assert read.pop(varying, set()) >= choices.get(varying, set())
    assert read == {name: choices[name] for name in read}
    for kind in real.keys() - {"flags", "rejection"}:
        assert sorted(getattr(support, kind)) == real[kind]


@pytest.mark.parametrize(("rig", "count"), [("4xa10", 4), ("t4", 1), ("8xh100", 8)])
@pytest.mark.parametrize("release", RELEASES)
def test_no_launch_that_vllm_accepts_gets_an_error(
    release, rig, count, tmp_path, capsys, monkeypatch
):
    generated.prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    path = saved_snapshot(release, rig, tmp_path)
    flags = store.load(path.read_bytes()).vllm_parser.require().flags
    random = Random(f"{release} {rig}")
    launches = [generated.a_launch(random, flags) for _ in range(LAUNCHES)]

    def judged(words):
        assert main(["preflight", "--from", str(path), "--format", "json", "--", *words]) < 2
        report = json.loads(capsys.readouterr().out)
        assert "bug in vllm-doctor" not in str(report["not_checked"])
        errors = [f for f in report["findings"] if f["severity"] == "error"]
        return [f for f in errors if f["id"] in OF_A_LAUNCH], report["launch"]["corrected_command"]

    verdicts = [judged(words) for words in launches]
    corrections = [shlex.split(command) for _, command in verdicts if command]
    assert [words for words in corrections if judged(words) != ([], None)] == []
    answers = real_answers(release, rig, count, launches + corrections, tmp_path)
    record = list(zip(launches, verdicts, answers, strict=False))
    accepted = [(words, errors) for words, (errors, _), answer in record if answer is None]
    rejected = [(words, errors, why) for words, (errors, _), why in record if is_a_fault(why)]
    missed = [
        (shlex.join(words), why)
        for words, errors, why in rejected
        if all(error["id"] in ABOUT_MEMORY for error in errors)
    ]
    still_rejected = [why for why in answers[LAUNCHES:] if is_a_fault(why)]
    print(f"accepted {len(accepted)}, rejected {len(rejected)}, missed {len(missed)}: {missed}")
    print(f"corrected {len(corrections)}, still rejected {len(still_rejected)}: {still_rejected}")
    assert len(accepted) > LAUNCHES / 5
    assert len(missed) < len(rejected) / 4
    assert len(still_rejected) < len(corrections) / 4
    assert [
        (shlex.join(words), error["title"])
        for words, errors in accepted
        for error in errors
        if error["id"] not in ABOUT_MEMORY
        and not any(re.search(CITES_A_PLACE, line) for line in error["evidence"])
    ] == []


@pytest.mark.parametrize(
    ("release", "flags", "finding", "corrected"),
    [
        ("healthy", "--reasoning-parser qwen3", "flag-invalid", "deepseek_r1 --enable-reasoning"),
        ("newest", "--enable-reasoning", "flag-unknown", "./it"),
        ("no-preload", "", "model-too-new", None),
    ],
)
def test_each_release_is_judged_by_its_own_source(release, flags, finding, corrected, tmp_path):
    models.saved(tmp_path / "it", models.QWEN3_8B)
    arguments = ("--python", built(release), "--format", "json", "--", "vllm", "serve", "./it")
    checked = Checked(doctor("preflight", *arguments, *flags.split(), rig="8xh100", cwd=tmp_path))
    command = checked.json["launch"]["corrected_command"]
    assert checked.graded[0] == f"error {finding}"
    assert command.endswith(corrected) if corrected else "0.8.4" in checked.words


def test_deep_reports_what_only_the_real_parser_sees(tmp_path):
    models.saved(tmp_path / "it", models.QWEN3_06B)
    launch = ("vllm", "serve", "./it", "--kv-transfer-config", '{"kv_role": "nobody"}')
    arguments = (
        "preflight",
        "--python",
        built("healthy"),
        "--format",
        "json",
        "--expect-gpus",
        "0",
    )
    assert "flag-invalid" not in Checked(doctor(*arguments, "--", *launch, cwd=tmp_path)).roots
    deep = Checked(doctor(*arguments, "--deep", "--", *launch, cwd=tmp_path))
    (finding,) = (f for f in deep.findings if f["id"] == "flag-invalid")
    assert "--kv-transfer-config" in finding["evidence"][0]
