"""The releases of vLLM and of transformers that a model's configuration asks for."""

from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.launch.model_config import ModelConfig
from doctor.analysis.packages import public_version, satisfies
from doctor.analysis.releases import in_index, why_not_indexed
from doctor.data.model_types import model_types
from doctor.data.release_index.launch import Releases, contents, having, in_spans


class ModelNeeds(NamedTuple):
    """What it takes to load one model."""

    architecture: str
    releases: Releases
    """Those that implement it and can read its configuration. Empty if no release is known to."""
    first_transformers: str | None = None
    """The first that knows its type, unless the model has code of its own for that."""
    read_by_vllm: Releases = frozenset()
    """Those that need no transformers for it."""

    def transformers_for(self, vllm: str) -> str | None:
        """Return the oldest transformers that will do beside this release, if it matters."""
        release = in_index(vllm)
        return self.first_transformers if release in self.releases - self.read_by_vllm else None

    def transformers_to_add(self, vllm: str, present: str | None) -> list[str]:
        """Return a requirement, if the transformers that the stack has is too old."""
        first = self.transformers_for(vllm)
        if not first or (present and satisfies(present, f">={first}")):
            return []
        return [f"transformers>={first},<={_newest_beside(str(in_index(vllm)))}"]

    def objection_to(self, vllm: str) -> str | None:
        """Say why a release may not load the model."""
        if not self.releases:
            return f"No known release of vLLM implements {self.architecture}"
        if not (release := in_index(vllm)):
            reason = why_not_indexed(public_version(vllm))
            return f"Whether it implements {self.architecture} is not known: {reason}"
        if release in self.releases:
            return None
        oldest = min(self.releases, key=Version)
        return (
            f"vLLM {vllm} cannot load {self.architecture} natively; the first that can is {oldest}"
        )


def needs_of(config: ModelConfig) -> ModelNeeds | None:
    """None if the configuration names no architecture."""
    if not (names := config.names("architectures")):
        return None
    kind, types = config.text("model_type"), model_types()
    first = None if config.has_remote_code else types.transformers.get(kind)
    own = in_spans(types.vllm.get(kind, ""))
    listed = frozenset().union(*(having("architectures", name) for name in names))
    readable = (r for r in listed if not first or r in own or Version(first) <= _newest_beside(r))
    return ModelNeeds(names[0], frozenset(readable), first, own)


def _newest_beside(release: str) -> Version:
    """The newest transformers that a release allows, of those that there were on its day."""
    return Version(contents("about", release)["transformers"].rpartition("<=")[2])
