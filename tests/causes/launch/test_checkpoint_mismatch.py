"""What plain `preflight` reads from headers, and what the rules make of a rehearsal."""

import pytest

from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.settings import settings_of
from doctor.analysis.memory.budget import budget_of, launch_budget
from doctor.engine.correction import corrected
from doctor.snapshot.rehearsal import BuiltRank, CacheLayers, Mismatch, Names, Rehearsal
from doctor.snapshot.trials import Trial
from tests.support import checkpoints, models
from tests.support.launches import A10, findings, graded, launch, mended, said
from tests.support.logs import explain, raised

SMALL = models.dense("Qwen3", "qwen3", 30, 576, 1536, 9, 3, 49152, 8192, tie_word_embeddings=True)


@pytest.fixture
def served(preflight, tmp_path):
    def run(*flags, tokenizer=True, config=SMALL, **change):
        folder = checkpoints.saved(tmp_path / "mine", config, **change)
        (folder / ("tokenizer.json" if tokenizer else "tokenizer_config.json")).write_text("{}")
        return preflight("vllm", "serve", "./mine", *flags)

    return run


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("prefix", "prefix base_model.model."),
        ("compiled", "prefix _orig_mod."),
        ("parallel", "prefix module."),
        ("unmerged", "adapter that was not merged"),
        ("lost layer", "No tensor is of layer 29"),
        ("grown", "49,160 rows, and vocab_size is 49,152"),
        ("no head", "no lm_head.weight"),
    ],
)
def test_the_headers_show_it(served, change, words):
    report = served(**checkpoints.CHANGES[change])
    assert report.graded == ["error checkpoint-mismatch"]
    assert words in report.words


@pytest.mark.parametrize(
    ("flags", "how"),
    [
        ((), {}),
        ((), {"config": SMALL | {"tie_word_embeddings": False}}),
        # More layers than are named, as with an MTP head.
        ((), {"settings": {"num_hidden_layers": 29}}),
        ((), {"tensors": lambda ts: {n.removeprefix("model."): t for n, t in ts.items()}}),
        (("--load-format", "dummy"), checkpoints.CHANGES["prefix"]),
        (("--tokenizer", "acme/base"), {"tokenizer": False}),
    ],
)
def test_what_vllm_takes_passes_and_says_what_only_deep_can_tell(served, flags, how):
    report = served(*flags, **how)
    assert not {"checkpoint-mismatch", "model-access"} & set(report.roots)
    assert "only --deep can tell" in report.not_checked["checkpoint-mismatch"]


def test_a_model_without_a_tokenizer(served):
    assert served(tokenizer=False).graded == ["error model-access"]


@pytest.mark.parametrize(
    ("how", "id", "words"),
    [
        ({}, None, ""),
        ({"hidden": 1024}, "checkpoint-mismatch", "takes 1024 inputs, not 576"),
        ({"layers": 32}, "checkpoint-mismatch", "layer 31, and the model has 30"),
        ({"rank": 24}, "flag-invalid", "rank 24, and --max-lora-rank is 16"),
    ],
)
@pytest.mark.parametrize("written", ["a=./lora", '{"name": "a", "path": "./lora"}'])
def test_an_adapter_that_does_not_fit(served, tmp_path, how, id, words, written):
    checkpoints.adapter(tmp_path / "lora", **how)
    report = served("--enable-lora", "--lora-modules", written)
    found = [f for f in report.findings if f["id"] != "flag-unknown"]
    assert [f["id"] for f in found] == [id] * bool(id)
    assert all(words in " ".join([f["title"], *f["evidence"]]) for f in found)


def stages(**outcomes):
    detail = ("ValueError: no good",)
    return tuple(Trial("rehearsal", name, (), how, detail) for name, how in outcomes.items())


def test_tensors_that_a_newer_transformers_renamed():
    mismatch = Mismatch(unexpected=Names(("a.b", "a.c", "a.d", "a.e"), 90))
    rehearsal = Rehearsal(stages(checkpoint="raised"), "A10", mismatch=mismatch)
    config = SMALL | {"transformers_version": "5.2.0"}
    snapshot = launch("", config, rehearsal=rehearsal, trials=())
    assert graded(snapshot) == ["error checkpoint-mismatch"]
    assert "Unexpected: a.b, a.c, a.d, and 87 more" in said(snapshot)
    assert "saved by transformers 5.2.0" in said(snapshot)


def test_no_command_is_offered_that_would_fail_in_the_same_way():
    failed = Rehearsal(stages(model="raised"), "A10")
    too_long = launch("", models.QWEN3_8B, A10)
    assert mended(too_long)
    assert mended(launch("", models.QWEN3_8B, A10, rehearsal=failed, trials=())) is None
    # Here the failure follows from the flag, and so goes with it.
    uneven = launch("-tp 3", models.QWEN3_8B, count=3, rehearsal=failed, trials=())
    assert [f.caused_by for f in findings(uneven)] == [None, "tp-indivisible"]
    assert mended(uneven)


def test_the_budget_takes_the_fullest_built_rank_while_its_layout_holds():
    cache = (CacheLayers(40, 4096), CacheLayers(5, state=1 << 20))
    ranks = (BuiltRank(1 << 30), BuiltRank(16 << 30, cache=cache))
    rehearsal = Rehearsal(stages(model="passed"), "A10", ranks=ranks)
    snapshot = launch("-pp 2", models.QWEN3_8B, A10, 2, rehearsal=rehearsal, trials=())
    launched = as_launched(snapshot)
    assert launch_budget(launched).weights.likely == 16 << 30
    assert launch_budget(launched).needed.likely == 40 * 4096 * 40960 + (5 << 20)
    assert budget_of(launched, settings_of(launched)._replace(pp=1)).weights.likely < 15.5 * (
        1 << 30
    )
    assert launch_budget(as_launched(launch("-pp 2", models.QWEN3_8B, A10, 2))).spare.low > 0
    assert "error" in graded(snapshot)[0]
    # The corrected length has to fit the built model, not the formula's.
    assert launch_budget(corrected(snapshot).snapshot).weights.likely == 16 << 30


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("ValueError: There is no module or parameter named '_orig_mod' in X", "torch.compile"),
        (
            "ValueError: Following weights were not initialized from checkpoint: "
            "{'model.layers.16.eh_proj.weight'}",
            "--speculative-config",
        ),
    ],
)
def test_a_log_gets_the_likely_reason(error, advice):
    (finding,) = explain(raised(error)).findings
    assert (finding.id, advice in finding.remedy.summary) == ("checkpoint-mismatch", True)
