"""OSV's ranges as specifiers, and what is said of a release's advisories."""

import runpy

from doctor.analysis.stacks.age import advisories_of, describe_release
from doctor.analysis.stacks.table import find_release
from doctor.data.advisories import LATER, SUMMARIES, advisories
from tests.support.running import ROOT, doctor

table_of = runpy.run_path(str(ROOT / "scripts/make_advisories.py"))["table_of"]


def record(name, *events, package="vllm", **fields):
    ranges = [{"type": "GIT", "events": [{"introduced": "abc"}]}]
    ranges += [{"type": "ECOSYSTEM", "events": [dict([event]) for event in events]}]
    affected = [{"package": {"ecosystem": "PyPI", "name": package}, "ranges": ranges}]
    return {"id": name, "modified": "2026-01-02T03:04:05Z", "affected": affected, **fields}


def test_ranges_aliases_and_withdrawals():
    first, later = [("introduced", "0"), ("fixed", "0.2")], [("introduced", "0.5")]
    records = [
        record("PYSEC-1", *first, *later, aliases=["CVE-1"]),
        record("GHSA-1", *first, aliases=["CVE-1"]),
        record("PYSEC-2", *later, ("last_affected", "0.6"), modified="2026-05-06"),
        record("PYSEC-3", *first, withdrawn="2026-01-01"),
        record("PYSEC-4", *first, package="other"),
    ]
    assert table_of(records) == {
        "made": "2026-05-06",
        "ranges": {"CVE-1": [">=0,<0.2", ">=0.5"], "PYSEC-2": [">=0.5,<=0.6"]},
    }


def test_every_summary_has_a_range():
    assert SUMMARIES.keys() <= advisories().ranges.keys() | LATER.keys()


def test_a_release_that_is_newer_than_the_list_gets_no_all_clear():
    newest = find_release("0.36.0")
    assert advisories_of(newest.version) == ()
    assert "security advisories: not known" in describe_release(newest, "")
    assert "13 months ago" in describe_release(find_release("0.11.2"), "2026-12-31T00:00:00Z")


def test_check_shows_them_when_verbose(stack):
    plain, verbose = (doctor("--python", stack.root, *flags).stdout for flags in ((), ("-v",)))
    assert "released 2025-04-28" in verbose
    assert all(notice.id in verbose for notice in advisories_of("0.8.5"))
    assert "CVE" not in plain
