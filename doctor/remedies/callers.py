"""The two ways out where a package and the installed vLLM are not made for each other."""

from doctor.analysis.callers import declared_ranges
from doctor.analysis.packages import installed_if_known, on_index, why_not_in_place
from doctor.analysis.releases import after, as_requirements, before, newest_of
from doctor.data.release_index.launch import Releases, indexed
from doctor.remedies.actions import MoveCaller, Remedy
from doctor.snapshot.model import Snapshot


def match_caller(snapshot: Snapshot, name: str, version: str | None, fitting: Releases) -> Remedy:
    """Move the package `name`, or else vLLM from `version` to one of `fitting`.

    There is a command only for a package that the examined environment has, and it keeps vLLM.
    """
    # Without a version, all that is known is that it is none of `fitting`.
    lacking = [version] if version else [r for r in indexed() if r not in fitting] or [""]
    older, newer = before(lacking[-1], fitting), after(lacking[0], fitting)
    direction = "" if bool(older) == bool(newer) else "newer" if older else "older"
    release = {"newer": "a newer", "older": "an older", "": "another"}[direction]
    summary = f"Use {release} {name}, one made for {f'vLLM {version}' if version else 'this vLLM'}"
    if fitting:
        summary += f", or keep it and use {as_requirements(fitting)}"
    if snapshot.published:
        return Remedy(summary)
    if fitting and not snapshot.is_pasted:
        summary += f" (vllm-doctor fix --vllm {newest_of(older or fitting)}, with a rollback)"
    packages = {} if snapshot.is_pasted else installed_if_known(snapshot)
    caller = packages.get(name)
    if not (caller and direction and "vllm" in packages and on_index(caller)):
        return Remedy(summary)
    if why_not_in_place(snapshot, [name]):
        return Remedy(summary)
    extra = next((found.extra for found in declared_ranges(caller)), "")
    specifier = f"{'>' if older else '<'}{caller.version}"
    return Remedy(summary, [MoveCaller(name, extra, specifier)])
