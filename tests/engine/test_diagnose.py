"""The engine: missing facts, folding and `--ignore`."""

import pytest

from doctor.analysis.launch.machine import as_launched
from doctor.engine.catalog import CHECK_RULES, PREFLIGHT_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Cause, Finding, NotChecked, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.snapshot.fact import failed, known
from doctor.snapshot.launch_spec import Port
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial
from tests.support import models
from tests.support.launches import MIDDLE, RTX_5090, launch
from tests.support.snapshots import found, machine


def test_the_healthy_machine_passes_every_rule():
    report = diagnose(machine())
    assert (report.verdict, report.findings, report.not_checked) == ("healthy", (), ())


def test_no_rule_passes_without_facts():
    report = diagnose(Snapshot(expected_gpus=1, deep=True))
    assert [gap.id for gap in report.not_checked] == [rule.cause.id for rule in CHECK_RULES]


@pytest.mark.parametrize("name", machine().facts())
def test_a_failed_probe_breaks_no_rule(name):
    assert found(machine(**{name: failed("timed out")})) == []


def test_a_failed_probe_makes_the_report_incomplete():
    report = diagnose(machine(gpus=failed("NVML timed out")))
    assert report.verdict == "incomplete"
    assert NotChecked("mixed-gpus", "NVML timed out") in report.not_checked


def test_an_ignored_cause_that_was_not_checked_leaves_no_gap():
    report = diagnose(machine(caches=failed("timed out")), ["cache-unwritable"])
    assert (report.verdict, report.not_checked) == ("healthy", ())


def rule_of(cause_id, check, tags=Tag.NONE):
    cause = Cause(cause_id, "", 1, tags)
    cause.rule()(check)
    return cause.rules[0]


def fake(cause_id, severity=Severity.ERROR, follows=(), tags=Tag.NONE):
    causes = tuple(Cause(name, "", 1) if isinstance(name, str) else name for name in follows)
    return rule_of(cause_id, lambda _: [Finding(severity, cause_id, (), Remedy(""), causes)], tags)


def folding(*rules, ignore=()):
    return [(f.id, f.caused_by) for f in diagnose(machine(), ignore, rules).findings]


def test_folding():
    chain = fake("c", follows=("b",)), fake("b", follows=("a",)), fake("a")
    assert folding(*chain) == [("a", None), ("c", "a"), ("b", "a")]
    assert folding(*chain, ignore=["a"]) == [("b", None), ("c", "b")]
    assert folding(fake("a", Severity.WARNING), chain[1]) == [("b", None), ("a", None)]
    assert folding(fake("a", follows=("b",)), chain[1]) == [("a", None), ("b", None)]


def test_a_finding_folds_under_the_first_cause_with_the_tag_that_it_follows():
    rules = [fake("a"), *(fake(name, tags=Tag.BREAKS_CUDA) for name in "bc")]
    assert folding(*rules, fake("d", follows=(Tag.BREAKS_CUDA,)))[-1] == ("d", "b")


def test_a_rule_that_raises_costs_only_itself():
    report = diagnose(machine(), rules=[rule_of("a", lambda _: 1 / 0), fake("b", Severity.WARNING)])
    assert (report.verdict, len(report.findings)) == ("incomplete", 1)


FOREIGN_PORT = {"ports": known((Port("10.9.9.9", 8000, "foreign"),))}
NO_ROOM = {"to_download": 2, "room": 1}
OLD_DRIVER = ("RuntimeError: The NVIDIA driver on your system is too old",)


@pytest.mark.parametrize(
    ("snapshot", "ignored", "reported"),
    [
        (
            launch("--kv-cache-memory-bytes 200G", models.QWEN3_8B, vllm=MIDDLE),
            "kv-cache-too-small",
            "warmup-oom",
        ),
        (
            launch("--host 10.9.9.9", models.QWEN3_8B, serving=FOREIGN_PORT),
            "port-in-use",
            "flag-invalid",
        ),
        (launch("", models.QWEN3_8B, model=NO_ROOM), "model-access", "cache-unwritable"),
        (
            launch("--dtype half", models.QWEN3_5_35B_GPTQ, RTX_5090, vllm=MIDDLE),
            "known-vllm-bug",
            "dtype-unsupported",
        ),
        (
            machine(trials=(Trial("cuda", "", (0,), "raised", OLD_DRIVER),)),
            "unrecognized-error",
            "driver-too-old",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ignoring_one_id_hides_no_finding_of_another(snapshot, ignored, reported):
    def ids(ignore):
        if not snapshot.serving:
            return [finding.id for finding in diagnose(snapshot, ignore).findings]
        return [f.id for f in diagnose(as_launched(snapshot), ignore, PREFLIGHT_RULES).findings]

    assert reported in ids([ignored])
    assert reported not in ids([reported])


def test_a_remedy_that_cannot_be_rendered_costs_only_its_rule():
    broken = rule_of("a", lambda _: [Finding(Severity.ERROR, "a", (), Remedy("", [object()]))])
    report = diagnose(machine(), rules=[broken, fake("b", Severity.WARNING)])
    assert [finding.id for finding in report.findings] == ["b"]
    assert (report.verdict, [gap.id for gap in report.not_checked]) == ("incomplete", ["a"])
