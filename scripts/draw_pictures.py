"""Draw the README's pictures from real runs, as a terminal shows them.

usage: python scripts/draw_pictures.py DIR

DIR holds `wrong-torch` and `healthy` from build-envs.sh. Each is mounted at /srv/venv, in a mount
namespace of its own, and the GPUs are simulated.
"""

import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
from tests.support import checkpoints, models  # noqa: E402

MODEL = "Qwen3-235B-A22B-FP8"
MOUNT = 'mount -t tmpfs none /srv; mkdir /srv/venv; mount --bind "$0" /srv/venv; exec "$@"'
PICTURES = {
    "check": ("wrong-torch", "2xa10", "vllm-doctor"),
    "preflight": ("healthy", "8xh100", f"vllm-doctor preflight -- vllm serve ./{MODEL} -tp 8"),
}


def report(venv: Path, rig: str, line: str, folder: str) -> str:
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "VIRTUAL_ENV": "/srv/venv",
        "HOME": folder,
        "FORCE_COLOR": "1",
    }
    mounted = ["unshare", "-rm", "sh", "-ec", MOUNT, str(venv)]
    command = [*mounted, str(ROOT / "tests/rigs/with-rig"), rig, *line.split()]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    if done.returncode != 1 or not done.stdout:
        sys.exit(f"`{line}` should have found an error:\n{done.stdout}{done.stderr}")
    return done.stdout.rstrip()


def as_svg(text: str, title: str) -> str:
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text.from_ansi(text))
    picture = console.export_svg(title=title, theme=MONOKAI)
    # The reader's own monospace font will do, and nothing is fetched.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)
    return re.sub(r"\n\s+", "\n", picture.replace("<svg ", '<svg xml:space="preserve" ', 1))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.smol(Path(folder, MODEL), models.QWEN3_235B_FP8)
        for name, (venv, rig, line) in PICTURES.items():
            text = report(Path(sys.argv[1], venv).absolute(), rig, line, folder)
            (ROOT / f"docs/{name}.svg").write_text(as_svg(text, line), encoding="utf-8")
            print(text)


if __name__ == "__main__":
    main()
