"""`vllm-doctor rules`."""

import sys
from argparse import Namespace

from doctor.app.ignoring import find_cause
from doctor.engine.catalog import CAUSES
from doctor.errors import EXIT_OK
from doctor.report import rule_pages


def run(args: Namespace) -> int:
    rules = tuple(CAUSES) if args.id is None else (find_cause(args.id),)
    if args.format == "json":
        text = rule_pages.render_rules_json(rules)
    elif args.format == "markdown":
        text = rule_pages.render_rules_markdown(rules)
    else:
        text = rule_pages.render_page(rules[0]) if args.id else rule_pages.render_list(rules)
    sys.stdout.write(text)
    return EXIT_OK
