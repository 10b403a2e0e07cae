"""Flags, against a parser that was read from source."""

import pytest
from msgspec.structs import replace

from doctor.collect.capabilities.parser import read_parser
from doctor.pysource.source import Package
from doctor.snapshot.fact import known
from doctor.snapshot.launch_spec import ConfigFile
from tests.support.launches import findings, graded, launch, mended, said
from tests.support.models import QWEN3_8B
from tests.support.tiny_source import write_source


def with_traits(tiny, *traits, **fields):
    support = tiny["vllm_support"]
    changed = replace(support, traits=support.traits | dict.fromkeys(traits, True), **fields)
    return {**tiny, "vllm_support": changed}


def test_every_way_of_declaring_a_flag_is_followed(tiny):
    parser = tiny["vllm_parser"].require()
    flags = {flag.name: flag for flag in parser.flags}
    assert parser.doubt is None
    assert len(flags) == 25
    assert flags["model_tag"].serve_only
    assert (flags["--port"].kind, flags["--port"].default) == ("int", 8000)
    assert (flags["--api-key"].takes, flags["--api-key"].nullable) == ("+", True)
    assert (flags["--allowed-origins"].takes, flags["--allowed-origins"].kind) == (1, "json")
    assert flags["--load-format"].choices == ("auto", "dummy")
    assert flags["--dtype"].choices == ("auto", "bfloat16", "float16", "float32", "half")
    assert flags["--max-model-len"].kind == "size"
    assert flags["--enable-prefix-caching"].negations == ("--no-enable-prefix-caching",)
    assert flags["--tensor-parallel-size"].names == ("--tensor-parallel-size", "-tp")
    assert flags["--swap-space"].deprecated
    assert parser.requires == (("--enable-auto-tool-choice", "--tool-call-parser"),)


def test_the_registries_are_read(tiny):
    support = tiny["vllm_support"]
    assert support.architectures == ("LlamaForCausalLM", "Qwen3ForCausalLM", "Qwen3MoeForCausalLM")
    assert support.model_types == ("gpt2", "llama", "qwen3", "qwen3_moe")
    assert support.reasoning_parsers == ("deepseek_r1", "granite")
    assert support.tool_parsers == ("hermes", "mistral")
    assert support.quantizations["gptq"].dtypes == ("float16",)
    assert support.quantizations["gptq_marlin"].least_capability == 80


@pytest.mark.parametrize(
    "line",
    ["elsewhere.extend(parser)", "parser.add_argument(made_up())", "with x: parser.add_argument()"],
)
def test_code_that_cannot_be_followed_turns_the_error_into_a_warning(line, tmp_path):
    file = write_source(tmp_path / "vllm") / "entrypoints/server_args.py"
    start = "def make_arg_parser(parser):\n"
    file.write_text(file.read_text().replace(start, f"{start}    {line}\n"))
    snapshot = launch("--what", QWEN3_8B, vllm_parser=read_parser(Package(str(tmp_path / "vllm"))))
    assert graded(snapshot) == ["warning flag-unknown"]
    assert mended(snapshot) is None


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        ('Union[Literal["a", "b"], Literal["b", "c"]]', "a", []),
        ('Literal["a", "b"] | Literal["b", "c"]', "c", []),
        ('Literal["a", "b"] | Literal["b", "c"]', "d", ["error flag-invalid"]),
        ('Literal[made_up()] | Literal["b"]', "a", []),
        ('list[Literal["a"] | Literal["b"]]', "a", []),
        ("list[str] | list[int]", "a", []),
        ("list[int] | list[int]", "a", ["error flag-invalid"]),
    ],
)
def test_a_value_passes_if_any_side_of_a_union_takes_it(hint, value, expected, tmp_path):
    file = write_source(tmp_path / "vllm") / "entrypoints/server_args.py"
    start = "class Listening:\n"
    file.write_text(file.read_text().replace(start, f"{start}    either: {hint} = None\n"))
    parser = read_parser(Package(str(tmp_path / "vllm")))
    assert graded(launch(f"--either {value}", QWEN3_8B, vllm_parser=parser)) == expected


def test_an_unfamiliar_layout_leaves_the_flags_unjudged(tmp_path):
    parser = read_parser(Package(str(tmp_path)))
    assert parser.state == "unknown"
    assert graded(launch("--what -tp 3", QWEN3_8B, count=4, vllm_parser=parser)) == [
        "error tp-indivisible"
    ]


@pytest.mark.parametrize(
    "flags",
    [
        "--max_model_len=32k --tensor_parallel_size 1",
        "--max-model 32K -tp=1 --gpu-mem .5",
        "--max-model-len None --no-enable-prefix-caching -O3",
        "--api-key one two --port 0",
        """--hf-overrides '{"a": "b c"}' --allowed-origins='["* x"]'""",
        "--enable-auto-tool-choice --tool-call-parser hermes",
        "--enable-auto-tool-choice --tool-call-parser mine --tool-parser-plugin mine.py",
        "--revision -1 --kv-cache-dtype fp8",
    ],
)
def test_every_valid_spelling_passes(flags, tiny):
    assert graded(launch(flags, QWEN3_8B, **tiny)) == []


@pytest.mark.parametrize(
    ("flags", "finding", "corrected"),
    [
        ("--tensor-paralel-size 1 --port 1", "unknown", "--tensor-parallel-size 1 --port 1"),
        ("--tp 1", "unknown", "--tensor-parallel-size 1"),
        ("-dtype half", "unknown", "--dtype half"),
        ("--enable-reasoning --port 1", "unknown", "--port 1"),
        ("--no-enable-prefix-cache", "unknown", "--no-enable-prefix-caching"),
        ("--apikeys-and-token x", "unknown", None),
        ("--en", "unknown", None),
        ("--temperature 0.5", "unknown", """--override-generation-config '{"temperature": 0.5}'"""),
        (
            """--hf-overrides '{"a": 1}' --rope-theta 5""",
            "unknown",
            """--hf-overrides '{"a": 1, "rope_theta": 5}'""",
        ),
        ("--rope-scaling {a:2}", "unknown", """--hf-overrides '{"rope_scaling": {"a": 2}}'"""),
        ("--rope-scaling {a", "unknown", None),
        ("--hf-overrides.a.b 1", "unknown", """--hf-overrides '{"a": {"b": 1}}'"""),
        ("--enforce-eager true", "unknown", "--enforce-eager"),
        ("--enable-prefix-caching False", "unknown", "--no-enable-prefix-caching"),
        ("' ' --port 1", "unknown", "--port 1"),
        ("\N{EN DASH}dtype half", "unknown", "--dtype half"),
        ("--port 1 2", "unknown", None),
        ("--enforce-eager=false --port 1", "invalid", "--port 1"),
        ("--dtype bf16", "invalid", "--dtype bfloat16"),
        ("--log-level INFO", "invalid", "--log-level info"),
        ("--max-model-len 32,768", "invalid", "--max-model-len 32768"),
        ("--max-model-len 1.5K", "invalid", "--max-model-len 1500"),
        ("--max-model-len auto --port 1", "invalid", "--port 1"),
        ("--max-model-len 1m", "invalid", "--max-model-len 40960"),
        ("--gpu-memory-utilization 80%", "invalid", "--gpu-memory-utilization 0.8"),
        ("--gpu-memory-utilization 80", "invalid", "--gpu-memory-utilization 0.8"),
        ("-tp 0", "invalid", "--tensor-parallel-size 1"),
        ("--port", "invalid", None),
        ("--port 70000", "invalid", "--port 8000"),
        ("""--hf-overrides "{'a': True}" """, "invalid", """--hf-overrides '{"a": true}'"""),
        ("--hf-overrides {a:b,c:1}", "invalid", """--hf-overrides '{"a": "b", "c": 1}'"""),
        ("--hf-overrides {", "invalid", None),
        ("--reasoning-parser qwen3", "invalid", "--reasoning-parser deepseek_r1"),
        ("--reasoning-parser glm45", "invalid", None),
        ("--kv-cache-dtype FP8", "invalid", "--kv-cache-dtype fp8"),
        ("--kv-cache-dtype int8", "invalid", None),
        (
            "--enable-auto-tool-choice --tool-call-parser hermse",
            "invalid",
            "--enable-auto-tool-choice --tool-call-parser hermes",
        ),
        ("--enable-auto-tool-choice", "invalid", None),
    ],
)
def test_each_fault_is_named_and_corrected_where_the_intent_is_clear(
    flags, finding, corrected, tiny
):
    snapshot = launch(flags, QWEN3_8B, **tiny)
    assert graded(snapshot) == [f"error flag-{finding}"]
    assert mended(snapshot) == corrected


def test_another_releases_flag_or_parser_is_dated(tiny):
    assert "came with vLLM 0.10.0" in said(launch("--async-scheduling", QWEN3_8B, **tiny))
    assert "0.9.2 was the last" in said(
        launch("--enable-reasoning", QWEN3_8B, vllm="0.35.0", **tiny)
    )
    assert "qwen3 came with vLLM 0.9.0" in said(
        launch("--reasoning-parser qwen3", QWEN3_8B, **tiny)
    )


def test_a_misspelt_flag_counts_as_meant(tiny):
    snapshot = launch("--tensor-paralel-size 3", QWEN3_8B, count=4, **tiny)
    assert graded(snapshot) == ["error flag-unknown", "error tp-indivisible"]
    assert mended(snapshot) == "--tensor-parallel-size 2"


def test_a_plugin_may_add_flags_and_parsers(tiny):
    snapshot = launch(
        "--mine --reasoning-parser mine", QWEN3_8B, **with_traits(tiny, plugins=("p",))
    )
    assert graded(snapshot) == ["warning flag-unknown", "warning flag-invalid"]
    assert mended(snapshot) is None


def test_what_a_release_does_with_a_flag_comes_from_its_traits(tiny):
    dotted = launch(
        "--hf-overrides.max_position_embeddings 99999 --max-model-len 99k",
        QWEN3_8B,
        **with_traits(tiny, "dotted-flags"),
    )
    assert graded(dotted) == []
    named = "vllm serve --port 1 --model /models/it"
    assert graded(launch(named, QWEN3_8B, **tiny)) == []
    for trait, finding in (
        ("refuses", "error flag-invalid"),
        ("deprecates", "warning flag-deprecated"),
    ):
        snapshot = launch(named, QWEN3_8B, **with_traits(tiny, f"{trait}-model-flag"))
        assert (graded(snapshot), mended(snapshot)) == ([finding], "--port 1")
    swap = launch("--swap-space 4 --port 1", QWEN3_8B, **tiny)
    assert (graded(swap), mended(swap)) == (["warning flag-deprecated"], "--port 1")


@pytest.mark.parametrize(
    ("entries", "flags", "corrected"),
    [
        ({"max_model_len": 10**6}, "", "--config c.yaml --max-model-len 40960"),
        ({"max_model_len": 10**6}, "--max-model-len 8k", None),
        (
            {"dtype": "bf16", "enforce-eager": True},
            "-tp 1",
            "--dtype bfloat16 --enforce-eager -tp 1",
        ),
        ({"model": "/other", "log-lvel": "info"}, "", "--log-level info"),
        ({"no-such-thing": False}, "", None),
    ],
)
def test_the_config_file_counts_and_the_command_line_wins(entries, flags, corrected, tiny):
    serving = {"config_file": known(ConfigFile("c.yaml", entries))}
    snapshot = launch(f"--config c.yaml {flags}", QWEN3_8B, serving=serving, **tiny)
    assert bool(findings(snapshot)) == bool(corrected)
    assert mended(snapshot) == corrected


def test_a_config_file_that_vllm_would_pass_over_is_pointed_out(tiny):
    snapshot = launch("--config=c.yaml", QWEN3_8B, **tiny)
    assert graded(snapshot) == ["warning flag-invalid"]
