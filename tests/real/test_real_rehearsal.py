"""Real vLLM rehearses launches. Most tests fork from one imported vLLM, to save its import."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from doctor.analysis.launch.settings import settings_of
from doctor.analysis.memory.budget import launch_budget
from doctor.analysis.memory.kv_cache import kv_cache_needed
from doctor.analysis.memory.weights import weights_on_a_gpu
from doctor.app.options import IgnoreOptions, InspectOptions, Progress
from doctor.app.preflight import preflight
from doctor.collect.gather import gather
from doctor.collect.rehearsal.played_machine import played_machine
from doctor.collect.rehearsal.rehearse import Rehearser
from doctor.collect.runtime.context import Context
from doctor.snapshot import store
from doctor.snapshot.fact import absent
from tests.support import checkpoints, models
from tests.support.hub import Hub
from tests.support.real import built
from tests.support.running import ABOUT_THIS_HOST, ROOT, Checked, doctor, still_running

sys.path.append(str(ROOT / "scripts"))
from sweep_registry import Imported

FOLDER = Path(os.environ.get("VLLM_DOCTOR_ENVS", ""))
RELEASES = ["healthy", "newest", "previous", *(f.stem for f in FOLDER.glob("release-*.built"))]
IGNORED = (*ABOUT_THIS_HOST, "port-in-use")


class Vllm:
    """`preflight --deep --from` a snapshot of eight H100s, in this process."""

    def __init__(self, name, folder):
        self.name, self._python, self._saved = name, str(built(name)), folder / "node.json"
        self._saved.write_text(doctor("snapshot", "--python", self._python, rig="8xh100").stdout)
        context = Context.current()
        rehearser = Rehearser(gather(self._python, context), context, 300, repr)
        self.imported = Imported(rehearser, played_machine(store.load(self._saved.read_bytes())))

    def preflight(self, *arguments):
        options = InspectOptions(self._python, saved=str(self._saved), deep=True)
        words = ["vllm", "serve", *map(str, arguments)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Rehearser, "launch", lambda _, __, a, ___: self.imported.rehearse(a))
            result = preflight(words, options, IgnoreOptions(IGNORED, True), Progress())
        self.snapshot, self.rehearsal = result.snapshot, result.snapshot.rehearsal.require()
        self.correction = result.correction
        self.errors = [f for f in result.report.findings if f.severity.value == "error"]
        self.roots = [f.id for f in self.errors if not f.caused_by]
        self.words = " ".join(
            line for f in self.errors for line in (f.title, *f.evidence, f.remedy.summary)
        )
        return self


@pytest.fixture(scope="module", params=RELEASES)
def vllm(request, tmp_path_factory):
    vllm = Vllm(request.param, tmp_path_factory.mktemp("node"))
    with closing(vllm.imported):
        yield vllm


def test_the_untouched_model_passes_and_is_measured(vllm, tmp_path):
    vllm.preflight(checkpoints.smol(tmp_path / "it"))
    assert vllm.errors == []
    assert {stage.outcome for stage in vllm.rehearsal.stages} == {"passed"}
    assert vllm.rehearsal.complete
    assert vllm.rehearsal.passed("chat")
    assert vllm.rehearsal.attention[0].startswith("FLASH_ATTN")
    budget = launch_budget(vllm.snapshot)
    assert budget.weights.likely == vllm.rehearsal.ranks[0].weights
    assert budget.weights.likely == pytest.approx(134_515_008 * 2, rel=0.01)
    assert budget.needed.likely == 8192 * 30 * 2 * 3 * 64 * 2


@pytest.mark.parametrize(
    ("change", "cause", "stage", "words"),
    [
        ("prefix", "checkpoint-mismatch", "checkpoint", ["base_model.model.", "merge_and_unload"]),
        ("unmerged", "checkpoint-mismatch", "checkpoint", ["Unexpected:", "not merged"]),
        ("lost layer", "checkpoint-mismatch", "checkpoint", ["Missing: model.layers.29."]),
        ("grown", "checkpoint-mismatch", "checkpoint", ["[49160, 576]", "vocab_size to 49160"]),
        ("no head", "checkpoint-mismatch", "checkpoint", ["Missing: lm_head.weight"]),
        ("yarn", "checkpoint-mismatch", "configuration", ["factor"]),
        ("no tokenizer", "model-access", "tokenizer", ["no tokenizer"]),
    ],
)
def test_a_changed_checkpoint_is_caught(vllm, tmp_path, change, cause, stage, words):
    vllm.preflight(checkpoints.smol(tmp_path / "it", **checkpoints.CHANGES[change]))
    assert vllm.roots == [cause]
    # Some releases of transformers 5 make up an empty tokenizer, and the server starts with it.
    if vllm.rehearsal.failure or change != "no tokenizer":
        assert vllm.rehearsal.failure.subject == stage
    assert [word for word in words if word not in vllm.words] == []
    assert vllm.correction is None


def test_a_lost_projection_that_no_header_check_sees(vllm, tmp_path):
    lost, config = (
        "model.layers.1.mlp.down_proj.weight",
        {**models.QWEN3_06B, "num_hidden_layers": 2},
    )

    def without(tensors):
        return {name: kind for name, kind in tensors.items() if name != lost}

    vllm.preflight(checkpoints.smol(tmp_path / "it", config, tensors=without))
    assert vllm.roots == ["checkpoint-mismatch"]
    assert vllm.rehearsal.mismatch.missing.names == (lost,)


def test_each_pipeline_stage_loads_its_own_layers(vllm, tmp_path):
    vllm.preflight(checkpoints.smol(tmp_path / "it", **checkpoints.CHANGES["lost layer"]), "-pp=2")
    assert "layers.29" in vllm.rehearsal.mismatch.missing.names[0]


def test_a_large_model_of_experts_is_split_as_vllm_splits_it(vllm, tmp_path):
    model = checkpoints.smol(tmp_path / "it", models.QWEN3_235B_FP8)
    if vllm.name == "healthy":
        vllm.preflight(model, "-tp", "8")
        assert vllm.roots == ["tp-indivisible"]
        assert "not divisible by weight quantization block_n" in vllm.rehearsal.failure.reason
        assert "--enable-expert-parallel" in vllm.correction.snapshot.serving.command.words
    vllm.preflight(model, "-tp", "8", "--enable-expert-parallel")
    assert vllm.errors == []
    assert vllm.rehearsal.passed("checkpoint")
    assert "Fp8MoEMethod" in vllm.rehearsal.quantization
    # The formulas, which plain preflight uses, agree with the built model.
    plain, settings = replace(vllm.snapshot, rehearsal=absent("")), settings_of(vllm.snapshot)
    for size in (weights_on_a_gpu, lambda *facts: kv_cache_needed(*facts, 4096)):
        assert size(vllm.snapshot, settings).likely == pytest.approx(
            size(plain, settings).likely, rel=0.02
        )


def test_a_fault_in_one_expert_is_found(vllm, tmp_path):
    name = "model.layers.1.mlp.experts.37.down_proj.weight"
    config = {**models.QWEN3_30B, "num_hidden_layers": 2}
    model = checkpoints.smol(
        tmp_path / "it", config, tensors=lambda t: t | {name: ("BF16", [4096, 768])}
    )
    # With expert parallelism, vLLM reads from a tensor which experts are on this rank.
    vllm.preflight(model, "-tp", "2", "--enable-expert-parallel")
    assert vllm.roots == ["checkpoint-mismatch"]
    assert vllm.rehearsal.mismatch.misshapen.names[0].startswith(f"{name} is [4096, 768]")


@pytest.mark.parametrize(
    ("how", "roots"),
    [
        ({}, []),
        ({"hidden": 1024}, ["checkpoint-mismatch"]),
        ({"module": "unheard_of"}, ["checkpoint-mismatch"]),
        ({"rank": 64}, ["flag-invalid"]),
    ],
)
def test_adapters_are_loaded(vllm, tmp_path, how, roots):
    small = json.loads((checkpoints.downloaded() / "config.json").read_text())
    model = checkpoints.smol(tmp_path / "it", small | {"num_hidden_layers": 2})
    adapter = checkpoints.adapter(tmp_path / "adapter", layers=2, **how)
    vllm.preflight(model, "--enable-lora", "--lora-modules", f"mine={adapter}")
    assert vllm.roots == roots
    assert vllm.rehearsal.passed("adapters") is not bool(roots)


def test_a_checkpoint_that_lost_its_mtp_head(vllm, tmp_path):
    config = {**models.DEEPSEEK_V3, "num_hidden_layers": 1, "num_nextn_predict_layers": 1}
    config |= {"n_group": 1, "topk_group": 1, "scoring_func": "softmax", "topk_method": "greedy"}
    del config["quantization_config"]
    model = checkpoints.smol(tmp_path / "it", config, tensors=checkpoints.with_latent_attention)
    assert vllm.preflight(model).errors == []
    vllm.preflight(
        model, "--speculative-config", '{"method":"deepseek_mtp","num_speculative_tokens":1}'
    )
    assert vllm.roots == ["checkpoint-mismatch"]
    assert vllm.rehearsal.failure.subject == "draft"
    assert "no MTP head" in vllm.words


def test_a_broken_chat_template_is_a_warning(vllm, tmp_path):
    config = {**models.LLAMA_3_8B, "num_hidden_layers": 1}
    vllm.preflight(checkpoints.smol(tmp_path / "it", config), "--chat-template", "{% if %}{{ x }}")
    assert vllm.errors == []
    assert vllm.rehearsal.failure.subject == "chat"


REMOTE_CODE = """
import os, transformers
open({mark!r}, "w").close()
class Config(transformers.LlamaConfig):
    model_type = "zebra"
"""


@pytest.mark.parametrize("flags", [[], ["--trust-remote-code"]])
def test_a_models_code_runs_only_if_it_is_trusted(vllm, tmp_path, flags):
    settings = {"model_type": "zebra", "auto_map": {"AutoConfig": "own.Config"}}
    config = {**models.LLAMA_3_8B, "num_hidden_layers": 1}
    model = checkpoints.smol(tmp_path / "it", config, settings=settings)
    (model / "own.py").write_text(REMOTE_CODE.format(mark=str(tmp_path / "ran")))
    vllm.preflight(model, *flags)
    assert (tmp_path / "ran").exists() is bool(flags)
    assert flags or vllm.roots == ["model-access"]


@pytest.mark.parametrize(
    ("code", "is_real"),
    [
        ("torch.ones(1).cuda()", False),
        ("socket.create_server(('127.0.0.1', 0))", False),
        ("torch.cuda.get_device_properties(0).clock_rate", False),
        ("1 / 0", True),
    ],
)
def test_what_a_stand_in_cannot_do_is_not_checked(vllm, tmp_path, code, is_real):
    settings = {"model_type": "zebra", "auto_map": {"AutoConfig": "own.Config"}}
    model = checkpoints.smol(tmp_path / "it", models.LLAMA_3_8B, settings=settings)
    (model / "own.py").write_text(f"import socket\nimport torch\n{code}\n")
    vllm.preflight(model, "--trust-remote-code")
    last = vllm.rehearsal.stages[-1]
    assert (last.subject, last.inconclusive) == ("configuration", not is_real)
    assert vllm.roots == ["unrecognized-error"] * is_real


@pytest.fixture
def hub(tmp_path):
    model = checkpoints.smol(tmp_path / "it", {**models.QWEN3_06B, "num_hidden_layers": 1})
    hub = Hub()
    hub.models["acme/tiny"] = {file.name: file.read_bytes() for file in model.iterdir()}
    yield hub
    hub.close()


@pytest.mark.parametrize(
    ("name", "rig", "gpu"),
    [("healthy", "2xa10", "NVIDIA A10"), ("newest", "8xh100", "NVIDIA H100 80GB HBM3")],
)
def test_a_login_node_fetches_no_weights_and_leaves_nothing(name, rig, gpu, hub, tmp_path):
    home = tmp_path / "home"
    (home / "tmp").mkdir(parents=True)
    env = {"HOME": home, "TMPDIR": home / "tmp", "HF_ENDPOINT": hub.url, "MARK": str(tmp_path)}
    env |= dict.fromkeys(("XDG_CACHE_HOME", "TRITON_HOME", "FLASHINFER_WORKSPACE_BASE"), home)
    saved = tmp_path / "node.json"
    saved.write_text(doctor("snapshot", "--python", built(name), rig=rig).stdout)
    options = ["--deep", "--from", saved, "--python", built(name), "--ignore", ",".join(IGNORED)]
    launch = ["vllm", "serve", "acme/tiny", "-tp", "2"]
    result = doctor("preflight", *options, "--format=json", "--", *launch, rig=None, env=env)
    report = Checked(result)
    assert report.status == 0, report.findings
    assert report.json["rehearsal"]["gpu"] == gpu
    assert not report.json["rehearsal"]["gpu_assumed"]
    assert {stage["outcome"] for stage in report.json["rehearsal"]["stages"]} == {"passed"}
    assert report.json["launch"]["model"]["sized_from"] == "rehearsal"
    assert "rehearsal: loading the checkpoint" in result.stderr
    assert hub.sent < len(hub.models["acme/tiny"]["model.safetensors"]) / 10
    assert [path for path in home.rglob("*") if path.is_file()] == []
    assert list((home / "tmp").iterdir()) == []
    assert still_running(str(tmp_path)) == []
