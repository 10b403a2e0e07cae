"""Judge the errors that no signature knows, by vLLM's source and by their stage, owner and kind."""

from collections.abc import Iterator, Sequence

from doctor.analysis.logs.context import MatchContext
from doctor.engine.catalog import INFERENCES
from doctor.engine.logs.matching import Hit
from doctor.findings import Role

_MOST_TRIED = 6


def inferred(failures: Sequence[MatchContext], others: Sequence[MatchContext] = ()) -> Hit | None:
    """Judge the first failure, with those raised from it.

    Of the later ones, and of `others`, which were only logged, vLLM's own refusals count.
    """
    first = [link for ctx in failures[:1] for link in ctx.chain[:_MOST_TRIED]]
    later = (*failures[1:_MOST_TRIED], *others[:_MOST_TRIED])
    # vLLM's word on an error that it caught outranks what the error's kind suggests.
    outer = (hit for link in first[:0:-1] for hit in refusals_in(link))
    by_kind = (hit for link in first for hit in _hits(link, Role.GENERIC, Role.SECONDARY))
    logged = (hit for ctx in later for hit in refusals_in(ctx))
    return next(outer, None) or next(by_kind, None) or next(logged, None)


def refusals_in(ctx: MatchContext) -> Iterator[Hit]:
    return _hits(ctx, Role.GENERIC)


def _hits(ctx: MatchContext, *roles: Role) -> Iterator[Hit]:
    for inference in INFERENCES:
        if inference.role in roles and (match := inference.judge(ctx)):
            yield Hit(ctx, inference, match)
