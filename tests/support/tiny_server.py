"""Just enough of vLLM's command line for a rehearsal to get as far as the configuration."""

MAIN = """
import argparse
{imports}
from vllm.engine.arg_utils import EngineArgs
parser = argparse.ArgumentParser()
serve = parser.add_subparsers().add_parser("serve")
serve.add_argument("model_tag")
for flag in ("--load-format", "--tokenizer", "--api-key"):
    serve.add_argument(flag, default="auto")
EngineArgs().create_engine_config(parser.parse_args())
"""
ENGINE = """
import ctypes, os, socket, subprocess, tempfile, time
class EngineArgs:
    def create_engine_config(self, arguments):
        {configuration}
"""


def server_files(imports="", configuration="pass"):
    """Both arguments are a line of Python, which runs in the stage of that name."""
    return {
        "vllm/entrypoints/cli/main.py": MAIN.format(imports=imports),
        "vllm/engine/arg_utils.py": ENGINE.format(configuration=configuration),
        "vllm/worker/__init__.py": "",
    }
