"""The index that ships. `tests/real` holds it against real installs."""

import subprocess
import sys

import pytest

from doctor.analysis.releases import as_requirements, in_index, lifetime
from doctor.analysis.stacks.table import table
from doctor.analysis.successors import describe
from doctor.data.cuda import BASE_IMAGE_BRANCHES
from doctor.data.launch_traits import LAUNCH_TRAITS
from doctor.data.release_index.launch import contents, having, in_spans, indexed
from doctor.snapshot.code import Need
from tests.support.running import ROOT


def test_it_has_every_release_of_the_table_and_is_small():
    assert indexed() == [release.version for release in table().releases]
    assert indexed()[0] == "0.6.0"
    files = (ROOT / "doctor/data/release_index").glob("*.json*")
    assert 500_000 < sum(file.stat().st_size for file in files) < 3_000_000


def test_it_was_made_after_the_last_change_to_the_traits_and_each_base_image_is_known():
    assert contents("traits", indexed()[-1]).keys() == LAUNCH_TRAITS.keys()
    images = filter(None, (contents("about", release).get("image") for release in indexed()))
    assert {tuple(image["cuda"]) for image in images} == BASE_IMAGE_BRANCHES.keys()


def test_a_check_without_callers_does_not_open_it(stack):
    program = (
        "import sys; sys.addaudithook(lambda event, args: event == 'open' and "
        "'release_index' in str(args[0]) and '.json' in str(args[0]) and os._exit(9));"
        "import os; from doctor.cli.main import run; run()"
    )

    def status(*words):
        command = [sys.executable, "-c", program, *words, "--python", stack.root, "--expect-gpus=0"]
        return subprocess.run(command, capture_output=True, cwd=ROOT).returncode

    assert status("check") != 9
    assert status("preflight", "--vllm=0.35.0", "README.md") == 9


def test_gaps_are_shown():
    releases = in_spans("0.6.0-0.8.5 0.9.1-0.9.1 0.11.0-")
    assert as_requirements(releases) == "vllm<=0.8.5 or vllm==0.9.1 or vllm>=0.11.0"
    assert lifetime(releases) == (
        "removed in 0.8.5.post1, back in 0.9.1, removed in 0.9.2, back in 0.11.0"
    )
    flags = {flag for release in indexed() for flag in contents("spellings", release)}
    assert any("back in" in lifetime(having("spellings", flag)) for flag in flags)


@pytest.mark.parametrize(
    ("need", "version", "words"),
    [
        (("import", "vllm", "LLM"), "0.35.0", "in every release from 0.6.0"),
        (
            ("import", "vllm.utils", "FlexibleArgumentParser"),
            "0.35.0",
            "removed in 0.11.1; now at vllm.utils.argparse_utils.FlexibleArgumentParser",
        ),
        (
            ("import", "vllm.transformers_utils.tokenizer", "get_tokenizer"),
            "0.35.0",
            "now at vllm.tokenizers.get_tokenizer",
        ),
        (
            ("import", "vllm.sampling_params", "GuidedDecodingParams"),
            "0.35.0",
            "0.6.3, removed in 0.12.0; now at vllm.sampling_params.StructuredOutputsParams",
        ),
        (
            ("import", "vllm.utils.network_utils", "get_ip"),
            "0.8.5",
            "added in 0.11.1; in 0.8.5 at vllm.utils.get_ip",
        ),
        (
            ("import", "vllm.entrypoints.logger", ""),
            "0.35.0",
            "now at vllm.entrypoints.serve.utils.request_logger",
        ),
        (("attribute", "vllm.envs", "VLLM_USE_V1"), "0.35.0", "added in 0.6.4, removed in 0.11.1"),
        (("keyword", "SamplingParams", "guided_decoding"), "0.35.0", "; now structured_outputs"),
        (("keyword", "LLM", "task"), "0.35.0", "; use runner and convert"),
        (("keyword", "LLM", "max_model_length"), "0.35.0", "; the nearest is max_model_len"),
    ],
)
def test_it_says_when_something_came_and_went_and_where_it_is(need, version, words):
    assert words in describe(Need(*need), version)


@pytest.mark.parametrize(
    ("version", "release"),
    [("0.9", "0.9.0"), ("v0.8.5.post1", "0.8.5.post1"), ("0.9.0+cu126", "0.9.0")]
    + [(version, None) for version in ("0.9.0.dev1", "0.9.7", "9", "", "x")],
)
def test_versions_as_people_write_them(version, release):
    assert in_index(version) == release
