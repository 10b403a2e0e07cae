"""Find the `raise` or `assert` in vLLM's source that an error came from."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from doctor.analysis.logs.context import MatchContext, normalize_text
from doctor.analysis.logs.paths import package_of
from doctor.analysis.releases import after, in_index, newest_of, runs
from doctor.data.release_index.launch import Releases, in_spans, indexed
from doctor.data.release_index.refusals import FIELD, Site, Sites, sites_at, sites_of, templates
from doctor.snapshot.log import Frame

# Characters of a message, without its spaces, that identify it where no frame bears it out.
_ENOUGH_IF_WHOLE, _ENOUGH_IF_PART = 18, 48
_PROBE = 16
_PASSES_ON = re.compile(r"root cause|method failed|Worker failed")


class Refusal(NamedTuple):
    """A statement of vLLM's that raised an error in the log."""

    site: Site
    releases: Releases
    """Those that have this message."""
    version: str
    """The logged release if it is one of them, else the newest."""
    gone_in: str | None
    """From this release on, none has the message or its condition."""

    @property
    def frame(self) -> Frame:
        """For an error that was pasted without its traceback."""
        return Frame(f"vllm/{self.site.module}", 0, self.site.function)

    @property
    def evidence(self) -> tuple[str, ...]:
        spans = (
            run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs(self.releases)
        )
        gone = f". {self.gone_in} is the first without the check" if self.gone_in else ""
        return (f"It is a check in {self.site.function}, of vLLM {', '.join(spans)}{gone}",)


def refusal_of(ctx: MatchContext) -> Refusal | None:
    frames = [frame for frame in ctx.entry.frames if "/pydantic/" not in frame.path]
    last = frames[-1] if frames else None
    if last and package_of(last.path) != "vllm":
        return None
    # pydantic and vLLM's clients pass a message on without its frames.
    is_quoted = ctx.entry.exception in ("ValidationError", "Exception") or ctx.says("failed with")
    frame = None if is_quoted else last
    return _refusal(normalize_text(ctx.text), frame, ctx.version_of("vllm"))


@lru_cache(maxsize=32)
def _refusal(text: str, frame: Frame | None, version: str | None) -> Refusal | None:
    is_another_statement = frame and frame.code and not re.match(r"raise\b|assert\b|\)", frame.code)
    # From Python 3.13 on, the line shown may be within an assertion.
    if is_another_statement and "assertionerror" not in text:
        return None
    logged = in_index(version)
    module = frame.path.rpartition("vllm/")[2] if frame else ""
    found = (frame and sites_at(module, frame.function, frame.code)) or _by_message(
        text, frame, logged
    )
    if not found:
        return None
    sites = [(in_spans(spans), site) for spans, site in found.sites]
    sites = [pair for pair in sites if frame and pair[1].function == frame.function] or sites
    sites = [pair for pair in sites if pair[1].module == module] or sites
    releases = frozenset[str]().union(*(having for having, _ in sites))
    chosen = logged if logged and logged in releases else newest_of(releases)
    site = _shared([site for having, site in sites if chosen in having])
    later = after(newest_of(in_spans(found.checked_in)), frozenset(indexed()))
    gone_in = runs(later)[0][0] if later else None
    is_news = gone_in and (not version or after(version, frozenset([gone_in])))
    return Refusal(site, releases, chosen, gone_in if is_news else None)


def _shared(sites: list[Site]) -> Site:
    """Of several statements with one message, only what holds for each."""
    first = sites[0]
    options = {o: t for o, t in first.options.items() if all(o in s.options for s in sites)}
    subject = first.subject if all(site.subject == first.subject for site in sites) else ""
    return Site(first.module, first.function, first.exception, options, subject)


def _by_message(text: str, frame: Frame | None, release: str | None) -> Sites | None:
    fits = []
    for template, is_whole, length in _matching(text):
        found = sites_of(template)
        in_the_frame = any(frame and site.function == frame.function for _, site in found.sites)
        in_the_release = any(release in in_spans(spans) for spans, _ in found.sites)
        # vLLM words these as Python does.
        is_pythons = all(site.exception == "AttributeError" for _, site in found.sites)
        is_enough = length >= (_ENOUGH_IF_WHOLE if is_whole else _ENOUGH_IF_PART)
        if (in_the_frame and is_whole) or (is_enough and not is_pythons):
            fits.append(((in_the_frame, is_whole, in_the_release, length), found))
    return max(fits, key=lambda fit: fit[0])[1] if fits else None


def _matching(text: str) -> Iterator[tuple[str, bool, int]]:
    """Each template that starts in the text, whether all of it is there, and how much."""
    for template, normal in zip(templates(), _normal_templates(), strict=True):
        if normal[:_PROBE].partition(FIELD)[0] in text and not _PASSES_ON.search(template):
            yield template, *_overlap(normal.rstrip(".!").split(FIELD), text)


def _overlap(pieces: list[str], text: str) -> tuple[bool, int]:
    position = length = 0
    for piece in pieces:
        if (found := text.find(piece, position)) < 0:
            # A paste is cut off, or a build between two releases has other words at the end.
            starts = (size for size in range(len(piece), 7, -4) if piece[:size] in text[position:])
            return False, length + next(starts, 0)
        position, length = found + len(piece), length + len(piece)
    return True, length


@cache
def _normal_templates() -> list[str]:
    return [t.lstrip(FIELD) for t in normalize_text("\n".join(templates())).split("\n")]
