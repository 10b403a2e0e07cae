"""`vllm-doctor rules`."""

from __future__ import annotations

import sys
from argparse import Namespace

from doctor.cli.errors import EXIT_OK, Refusal
from doctor.engine.catalog import all_causes
from doctor.findings import Cause


def run(options: Namespace) -> int:
    from doctor.report import rule_pages

    rules = tuple(all_causes()) if options.id is None else (find_page(options.id),)
    if options.format == "json":
        text = rule_pages.render_rules_json(rules)
    elif options.format == "markdown":
        text = rule_pages.render_rules_markdown(rules)
    else:
        text = rule_pages.render_page(rules[0]) if options.id else rule_pages.render_list(rules)
    sys.stdout.write(text)
    return EXIT_OK


def find_page(rule_id: str) -> Cause:
    if page := next((page for page in all_causes() if page.id == rule_id), None):
        return page
    from difflib import get_close_matches

    near = get_close_matches(rule_id, [page.id for page in all_causes()], n=1)
    hint = f"did you mean {near[0]}?" if near else "`vllm-doctor rules` lists them"
    raise Refusal(f"there is no rule {rule_id!r}; {hint}")
