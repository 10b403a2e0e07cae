"""Reading `raise` and `assert` statements from source that is laid out as vLLM's is."""

import ast
import sys
from textwrap import dedent

import pytest

from doctor.data.release_index.refusals import FIELD, code_key
from tests.support.running import ROOT

sys.path.append(str(ROOT / "scripts"))
FLAGS = ("--enable-lora", "--enforce-eager", "--dtype", "--tensor-parallel-size", "--zebra-config")


def read(body, module="config/vllm.py", cls="VllmConfig"):
    from release_index.read_refusals import statements_in

    text = f"class {cls}:\n  def verify(self, dtype):\n"
    text += "".join(f"    {line}\n" for line in dedent(body).splitlines())
    return list(statements_in(ast.parse(text), module, text, FLAGS))[-1]


@pytest.mark.parametrize(
    "body",
    [
        'raise ValueError(f"Too {n} "  f"many {a}{b}")',
        'raise ValueError("Too %d many %s" % (n, a))',
        'raise ValueError("Too {} many {x}".format(n, x=a))',
        'message = "Too " + str(n) + " many " + a\nraise ValueError(message)',
        'assert n, f"Too {n} many {a}"',
    ],
)
def test_a_template_however_it_is_built(body):
    assert read(body).template == f"Too {FIELD} many {FIELD}"


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (
            "if self.lora_config is not None:\n if not self.model_config.enforce_eager:\n  raise E",
            {"--enforce-eager": "off", "--enable-lora": "on"},
        ),
        ("assert self.parallel_config.tensor_parallel_size == 1", {"--tensor-parallel-size": "on"}),
        ("if not envs.VLLM_X:\n return\nraise E", {"VLLM_X": "on"}),
        (
            "eager = args.enforce_eager\nif eager:\n pass\nelse:\n raise E",
            {"--enforce-eager": "off"},
        ),
        ("if dtype not in KNOWN:\n raise E", {"--dtype": "value"}),
        ("if self.hf_config.dtype:\n raise E", {}),
    ],
)
def test_the_options_in_the_conditions(body, options):
    assert list(read(body).site.options.items()) == list(options.items())


def test_a_name_is_an_option_only_where_options_are_held():
    assert read("assert dtype in KNOWN", "kernels/a.py").site.options == {}
    assert read("assert self.n > 0", cls="ZebraConfig").site.options == {"--zebra-config": "value"}


def test_a_bare_assertion_is_keyed_by_what_a_traceback_shows():
    found = read("assert heads %  tp_size == 0", "models/a.py")
    assert (found.template, found.site.subject) == ("", "divisibility")
    assert found.code_key == code_key("models/a.py", "verify", "assert heads % tp_size == 0")


def test_a_check_outlasts_its_words():
    def check(condition, words):
        return read(f"if {condition}:\n raise ValueError('{words}')").check

    assert check("a", "Old words") == check("a", "New words") != check("b", "Old words")
