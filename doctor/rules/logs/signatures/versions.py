"""Errors by which a release of a dependency is known, transformers above all."""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import satisfies
from doctor.data.drift import DRIFT_IN_LOGS, GONE_FROM_TRANSFORMERS, KNOWN_DRIFT, Symptom
from doctor.findings import Remedy
from doctor.rules.logs.remedies import another_vllm, install, on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

# A crash or a missing library has too many other causes to name a release by.
_SYMPTOMS = [
    *(Symptom(d.package, d.bound, d.error_text, d.source) for d in KNOWN_DRIFT if d.tells_in_a_log),
    *DRIFT_IN_LOGS,
]
_IN_EVERY_RELEASE = ("", "PreTrainedModel", "PretrainedConfig", "AutoProcessor")
_OF_A_MODEL = r"\w+(?:Config|Processor|ProcessorFast|Model|For[A-Z]\w+)|transformers\.models\.\w+"


@signatures.add("dependency-drift", *(symptom.error_text for symptom in _SYMPTOMS))
def known_drift(seen: MatchContext) -> Cause | None:
    symptom = next((s for s in _SYMPTOMS if seen.has(s.error_text)), None)
    return _drifted(seen, symptom.package, symptom.bound, symptom.source) if symptom else None


def _drifted(seen: MatchContext, package: str, bound: str, source: str = "") -> Cause:
    named = f"{package} {seen.version_of(package) or ''}".rstrip()
    if bound:
        remedy = install(seen, f"Install {package}{bound}, or use a newer vLLM", {package: bound})
    else:
        remedy = another_vllm(seen, f"Use an older {package}, or a newer vLLM in a new venv")
    is_transformers = package == "transformers"
    verb = "is too new for" if is_transformers else "breaks"
    return Cause(
        f"The installed {named} {verb} {seen.this_vllm}",
        remedy,
        (f"Reported in {source}",) * bool(source),
        id="transformers-too-new" if is_transformers else "dependency-drift",
    )


@signatures.add("dependency-drift", "Numba needs NumPy")
def numpy_for_numba(seen: MatchContext) -> Cause | None:
    found = re.search(r"NumPy (\d)\.(\d{1,2}) or less", seen.text)
    if not found:
        return None
    bound = f"<{found[1]}.{int(found[2]) + 1}"
    remedy = install(seen, f"Go back to numpy{bound}", {"numpy": bound})
    return Cause("numpy is newer than the installed numba accepts", remedy)


@signatures.add("transformers-too-new", "is already used by a Transformers config")
def registered_twice(seen: MatchContext) -> Cause:
    return _drifted(seen, "transformers", "")


@signatures.add(
    "transformers-too-old",
    *("Transformers does not recognize this architecture", "did not match any variant of untagged"),
    *("must be a dictionary with two fields", "must be a dictionary with with two fields"),
    *("Tokenizer class TokenizersBackend does not exist", "requires transformers>"),
    *("your version of Transformers is out of date", "install transformers>"),
    *("Unrecognized processing class", "Unrecognized image processor in"),
    "requires `transformers>",
)
def model_is_newer(seen: MatchContext) -> Cause:
    model = seen.find(r"model type [`'\"]?([\w-]+)")
    return _too_old(seen, f"the model type {model}" if model else "this model")


@signatures.add("transformers-too-old", "KeyError", "'list' object has no attribute 'keys'")
def unknown_to_its_tables(seen: MatchContext) -> Cause | None:
    readers = ("configuration_auto.py", "_set_model_specific_special_tokens")
    if not seen.within(*readers, innermost=1) or seen.log.has("does not recognize this arch"):
        return None
    return _too_old(seen, "this model")


def _too_old(seen: MatchContext, what: str) -> Cause:
    named = f"transformers {seen.version_of('transformers') or ''}".rstrip()
    return Cause(
        f"The installed {named} is older than {what}",
        Remedy(
            "Upgrade transformers as far as this vLLM allows. A new model most often needs a newer "
            "vLLM too, which brings a newer transformers: pull a newer image, or install one in a "
            "new venv"
        ),
        id="transformers-too-old",
    )


@signatures.add(
    "transformers-too-old",
    *("from 'transformers", "No module named 'transformers.", "module 'transformers"),
    "module transformers has no attribute",
    role=Role.BROAD,
)
def lacks_a_name(seen: MatchContext) -> Cause | None:
    name = seen.find(r"(?:import name|module named|attribute) '?([\w.]*\w)") or ""
    if name in GONE_FROM_TRANSFORMERS:
        return _drifted(seen, "transformers", GONE_FROM_TRANSFORMERS[name])
    version = seen.version_of("transformers")
    if version and satisfies(version, ">=5.0.0a0") and not re.match(_OF_A_MODEL, name):
        return _drifted(seen, "transformers", "<5")
    if name in _IN_EVERY_RELEASE:
        return None
    # Whole models are added, and hardly ever dropped. Single names are both.
    if re.match(_OF_A_MODEL, name) and not seen.has("from 'transformers.models."):
        return _too_old(seen, f"the code that imports {name}")
    return Cause(
        f"transformers has no {name}, and the text does not tell if it is too old or too new",
        on_that_machine("Install the transformers that this vLLM was released with", "fix"),
        id="unrecognized-error",
    )
