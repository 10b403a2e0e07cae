"""The report as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from doctor.analysis.packages import installed_if_known
from doctor.findings import Diagnosis, Finding
from doctor.report import documents, shell
from doctor.snapshot.cuda import dotted
from doctor.snapshot.model import Snapshot
from doctor.snapshot.rehearsal import Rehearsal
from doctor.snapshot.release import ChosenRelease

if TYPE_CHECKING:
    from doctor.report.launch import LaunchReport

SCHEMA = 1


def render_json(
    report: Diagnosis, snapshot: Snapshot, launches: Sequence[LaunchReport] = ()
) -> str:
    rehearsal = snapshot.rehearsal.value
    steps = [
        documents.Step(trial.name, trial.outcome, list(trial.detail), trial.seconds)
        for trial in snapshot.trials.value or ()
    ]
    document = documents.Report(
        schema=SCHEMA,
        verdict=cast(documents.Verdict, report.verdict),
        subject=_subject(snapshot),
        findings=[finding_document(finding) for finding in report.findings],
        not_checked=[documents.NotChecked(gap.id, gap.reason) for gap in report.not_checked],
        machine=_machine(snapshot),
        launch=launches[0].document if launches else None,
        launches=_each_once([launch.found for launch in launches]) or None,
        deep=steps if snapshot.deep else None,
        rehearsal=_rehearsal(rehearsal) if rehearsal else None,
        release=_release(snapshot.release) if snapshot.release else None,
    )
    return documents.as_json(document)


def _each_once(launches: list[documents.FoundLaunch]) -> list[documents.FoundLaunch]:
    """The branches of a container's script are judged apart, and are one launch."""
    first: dict[object, documents.FoundLaunch] = {}
    for launch in launches:
        first.setdefault((launch.name, launch.file, launch.line), launch)
    return list(first.values())


def finding_document(finding: Finding) -> documents.Finding:
    remedy, place = finding.instructions, finding.location
    return documents.Finding(
        id=finding.id,
        severity=finding.severity.value,
        title=finding.title,
        evidence=[*finding.evidence, *finding.details],
        remedy=documents.Remedy(
            summary=remedy.summary,
            commands=[shell.line(command) for command in remedy.commands],
            env=remedy.env,
            flags=list(remedy.flags),
            undo=[shell.line(command) for command in remedy.undo],
            remove=list(remedy.remove),
            run_flags=list(remedy.run_flags),
        ),
        caused_by=finding.caused_by,
        location=documents.Location(place.file, place.line) if place else None,
        stage=finding.stage,
        owner=finding.owner,
    )


def _release(release: ChosenRelease) -> documents.Release:
    other = release.alternative
    return documents.Release(
        version=release.version,
        chosen_because=release.chosen_because,
        installed=release.is_installed,
        newest_that_works=other.version if other and other.nothing_breaks else None,
        newest_for_machine=other.version if other and not other.nothing_breaks else None,
        variables=list(other.variables) if other else [],
        assumed=release.is_assumed,
    )


def _rehearsal(rehearsal: Rehearsal) -> documents.Rehearsal:
    return documents.Rehearsal(
        gpu=rehearsal.gpu,
        gpu_assumed=rehearsal.gpu_assumed,
        stages=[
            documents.Step(stage.subject, stage.outcome, list(stage.detail), stage.seconds)
            for stage in rehearsal.stages
        ],
        attention=rehearsal.attention,
        quantization=rehearsal.quantization,
        weights=[rank.weights for rank in rehearsal.ranks],
    )


def _subject(snapshot: Snapshot) -> documents.Subject:
    target, interpreter = snapshot.target.value, snapshot.interpreter.value
    launch = snapshot.launch.value
    versions = {name: package.version for name, package in installed_if_known(snapshot).items()}
    return documents.Subject(
        python=interpreter.executable if interpreter else target.python if target else None,
        python_version=interpreter.version if interpreter else None,
        kind=interpreter.kind if interpreter else None,
        chosen_because=target.chosen_because if target else None,
        pid=launch.pid if launch else None,
        env_file=launch.env_file if launch else None,
        cwd=snapshot.cwd.value,
        vllm=versions.get("vllm"),
        torch=versions.get("torch"),
        transformers=versions.get("transformers"),
        remote=str(snapshot.remote) if snapshot.remote else None,
    )


def _machine(snapshot: Snapshot) -> documents.Machine:
    driver, torch = snapshot.driver.value, snapshot.torch.value
    gpus, toolkits = snapshot.gpus.value or (), snapshot.toolkits.value or ()
    return documents.Machine(
        driver=driver.version if driver else None,
        driver_cuda=_dotted(driver.cuda) if driver else None,
        runtime_cuda=_dotted(torch.cuda) if torch else None,
        toolkits=[documents.Toolkit(t.root, _dotted(t.version), t.selected_by) for t in toolkits],
        gpus=[documents.Gpu(g.name, _dotted(g.capability), g.memory_total) for g in gpus],
    )


def _dotted(version: tuple[int, int] | None) -> str | None:
    return dotted(version) if version else None
