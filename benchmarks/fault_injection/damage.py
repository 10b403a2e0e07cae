"""Steps that make a small checkpoint, and that damage it or a copy of a venv."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from tests.support import checkpoints

from .fault import Step

Tensors = dict[str, tuple[str, list[int]]]
HIDDEN, LAYERS = 128, 2
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": 256,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": LAYERS,
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "vocab_size": 49152,
}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5a' * 32}\nsize 269060\n"
SITE = "lib/python*/site-packages"


def sound_model(folder: Path) -> None:
    """Save a Llama whose weights are zeros, with SmolLM2's tokenizer."""
    checkpoints.smol(folder / "model", CONFIG)


def settings(**changes: object) -> Step:
    return written("model/config.json", json.dumps(CONFIG | changes))


def tensors(change: Callable[[Tensors], Tensors]) -> Step:
    shapes = change(checkpoints.llama_shapes(CONFIG))
    return lambda folder: checkpoints.write_shapes(folder / "model/model.safetensors", shapes)


def adapter(rank: int = 8, hidden: int = HIDDEN, module: str = "q_proj") -> Step:
    return lambda folder: checkpoints.adapter(
        folder / "adapter", rank=rank, hidden=hidden, layers=LAYERS, module=module
    )


def written(name: str, text: str) -> Step:
    return lambda folder: (folder / name).write_text(text)


def truncated(pattern: str, share: float) -> Step:
    def truncate(folder: Path) -> None:
        [path] = folder.glob(pattern)
        with path.open("rb") as file:
            start = file.read(int(path.stat().st_size * share))
        # A new file, because the old one may be a hard link into the real venv.
        path.unlink()
        path.write_bytes(start)

    return truncate


def removed(*patterns: str) -> Step:
    def remove(folder: Path) -> None:
        for path in [path for pattern in patterns for path in folder.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    return remove


def uv_pip(arguments: str) -> Step:
    command = [find_uv_bin(), "pip", *shlex.split(arguments), "--quiet", "--python"]
    return lambda venv: subprocess.run([*command, venv], cwd=venv, check=True)
