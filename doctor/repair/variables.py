"""Turn a remedy's variables into mends that are safe to apply at every start."""

from collections.abc import Callable, Mapping
from pathlib import Path

from doctor.collect.runtime.variables_script import entries, holds_indices
from doctor.collect.runtime.venv_variables import EnvOverride
from doctor.findings import Finding, Tag
from doctor.remedies.actions import Run
from doctor.repair.plan import VariableChange
from doctor.snapshot.model import Snapshot

_LISTS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "PYTHONPATH")
_ORDER, _VISIBLE = "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"


def change_for(
    finding: Finding, env: Mapping[str, str], snapshot: Snapshot, ask: Callable[[str], bool]
) -> VariableChange | None:
    """The variables of a finding's remedy, if it is safe to set them at every start of the venv."""
    wanted = finding.remedy.env
    values = {name: value for name, value in wanted.items() if (value or None) != env.get(name)}
    if not values or Tag.TRANSIENT in finding.tags:
        return None
    # The values hold only once the remedy's commands have run, and fix runs none.
    if any(isinstance(action, Run) for action in finding.remedy.actions):
        return None
    # The snapshot holds no secret, so a remedy made from it would lose one.
    if any(env.get(name) != snapshot.env.require().get(name) for name in values):
        return None
    if _VISIBLE in values and not _only_narrows(env.get(_VISIBLE), values[_VISIBLE]):
        return None
    renumbers = _ORDER in values and holds_indices(env)
    if renumbers and not ask(
        f"{_VISIBLE} is {env[_VISIBLE]}. Set {_ORDER}={values[_ORDER]}, although those numbers "
        "may then name other cards?"
    ):
        return None
    overrides = [override_of(name, env.get(name), value) for name, value in values.items()]
    for override in overrides:
        override["for"] = finding.id
        if override["name"] == _ORDER and not renumbers:
            override["unless_indices"] = True
    return VariableChange(finding, values, overrides)


def _only_narrows(before: str | None, after: str) -> bool:
    """Whether a new `CUDA_VISIBLE_DEVICES` shows no GPU that a user or a scheduler has hidden."""
    listed = {entry.strip() for entry in (before or "").split(",")}
    return bool(after) and (before is None or set(after.split(",")) <= listed)


def override_of(name: str, before: str | None, after: str) -> EnvOverride:
    """Describe a change of a variable so that it can be applied again, to another value too."""
    if name not in _LISTS:
        return {"name": name, "was": before, "value": after or None}
    old, new = entries(name, before), entries(name, after)
    drop = [entry for entry in old if entry not in new]
    rest = [entry for entry in old if entry in new]
    # The shortest head after which the others are in their old order.
    heads = (new[:count] for count in range(len(new) + 1))
    first = next(h for h in heads if new[len(h) :] == [e for e in rest if e not in h])
    return {"name": name, "drop": drop, "first": first}


def moved(change: VariableChange, source: Path, destination: Path) -> VariableChange:
    """Point a change at the venv's final place, if it names a folder in the one being built."""
    values = {n: v.replace(f"{source}/", f"{destination}/") for n, v in change.values.items()}
    overrides = [moved_override(override, source, destination) for override in change.overrides]
    return change._replace(values=values, overrides=overrides)


def moved_override(override: EnvOverride, source: Path, destination: Path) -> EnvOverride:
    def there(text: str) -> str:
        return text.replace(f"{source}/", f"{destination}/")

    if "first" in override:
        return {**override, "first": list(map(there, override["first"]))}
    return {**override, "value": there(override["value"])} if override.get("value") else override
