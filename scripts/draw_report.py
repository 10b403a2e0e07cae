"""Draw the README's picture: the report on a stored snapshot, as a terminal shows it.

usage: python scripts/draw_report.py
"""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).parents[1]
SNAPSHOT = ROOT / "tests/stored/0.1.0/snapshot.json"
PICTURE = ROOT / "docs/report.svg"


def main() -> None:
    command = [sys.executable, "-m", "doctor", "--no-config", "--from", str(SNAPSHOT)]
    env = {**os.environ, "FORCE_COLOR": "1", "NO_COLOR": ""}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text.from_ansi(done.stdout.rstrip()))
    picture = console.export_svg(title="vllm-doctor --python /srv/venv", theme=MONOKAI)
    # The reader's own monospace font will do, and nothing is fetched.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    PICTURE.write_text(re.sub(r"\n\s+", "\n", picture), encoding="utf-8")


if __name__ == "__main__":
    main()
