"""Where the model comes from: a folder, the cache, or a hub on the loopback."""

import json

import pytest

from tests.support import models
from tests.support.hub import COMMIT, Hub

INDEX = "model.safetensors.index.json"
SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
TENSORS = [{f"model.layers.{n}.mlp.up_proj.weight": ("BF16", 4 << 20)} for n in (0, 1)]
LISTED = json.dumps(
    {"weight_map": {next(iter(t)): s for t, s in zip(TENSORS, SHARDS, strict=True)}}
)


def whole(folder):
    models.saved(folder, models.QWEN3_06B)
    (folder / INDEX).write_text(LISTED)
    (folder / "tokenizer.json").write_text("{}")
    for shard, tensors in zip(SHARDS, TENSORS, strict=True):
        models.save_weights(folder / shard, tensors)
    return folder


def in_the_cache(home):
    repository = home / "hub/models--lab--it"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return whole(repository / "snapshots" / COMMIT)


def origin(checked):
    model = checked.json["launch"]["model"]
    return checked.graded, model["source"], model["sized_from"]


@pytest.fixture
def hub(tmp_path):
    hub = Hub()
    hub.models["lab/it"] = {f.name: f.read_bytes() for f in whole(tmp_path / "upload").iterdir()}
    hub.env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home"}
    yield hub
    hub.close()


def test_a_folder_is_sized_by_its_headers_or_else_by_its_config(preflight, tmp_path):
    bare = preflight("vllm", "serve", "it")
    assert origin(bare) == ([], "folder", "config")
    assert "no weight files" in bare.not_checked["model-access"]
    whole(tmp_path / "it")
    (tmp_path / "it/consolidated.safetensors").write_text("not among the index's")
    assert origin(preflight("vllm", "serve", "it")) == ([], "folder", "headers")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_configuration_passes_only_as_transformers_can_read_it(encoding, preflight, tmp_path):
    text = json.dumps(models.QWEN3_06B, indent=1).replace("\n", "\r\n")
    (tmp_path / "it/config.json").write_bytes(text.encode(encoding))
    checked = preflight("vllm", "serve", "it")
    assert checked.graded == ([] if encoding == "utf-8" else ["error model-access"])
    assert encoding == "utf-8" or "not plain UTF-8" in checked.words


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({SHARDS[1]: None}, f"{SHARDS[1]} is missing"),
        ({SHARDS[0]: None, INDEX: None}, f"{SHARDS[0]} is missing"),
        ({SHARDS[0]: models.safetensors(TENSORS[0])[0]}, "is cut short"),
        ({SHARDS[0]: b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer"),
        ({SHARDS[0]: b"\xff" * 64}, "no whole safetensors header"),
        ({INDEX: b'{"weight'}, "is cut short"),
        ({"config.json": b'{"a": 1,}'}, "is not valid JSON"),
        ({"config.json": None}, "has no config.json"),
    ],
)
def test_a_damaged_folder(files, words, preflight, tmp_path):
    whole(tmp_path / "it")
    for name, data in files.items():
        (tmp_path / "it" / name).unlink()
        if data:
            (tmp_path / "it" / name).write_bytes(data)
    checked = preflight("vllm", "serve", "./it")
    assert checked.graded == ["error model-access"]
    assert words in checked.words
    dummy = preflight("vllm", "serve", "./it", "--load-format", "dummy")
    assert bool(dummy.graded) == ("config.json" in files)


@pytest.mark.parametrize("name", ["./absent", "/absent/model", "a/b/c", "it/config.json"])
def test_a_path_that_leads_to_no_model(name, preflight, hub):
    assert preflight("vllm", "serve", name, env=hub.env).graded == ["error model-access"]


@pytest.mark.parametrize("name", ["s3://bucket/it", "it.gguf", "lab/it:Q4_K_M"])
def test_other_formats_are_not_checked(name, preflight):
    checked = preflight("vllm", "serve", name)
    assert checked.graded == []
    assert "not read" in checked.not_checked["weights-oom"]


def test_of_the_hub_only_headers_are_fetched_and_nothing_is_kept(preflight, hub, tmp_path):
    assert origin(preflight("vllm", "serve", "lab/it", env=hub.env)) == ([], "hub", "headers")
    assert hub.sent < 300_000
    assert not list(tmp_path.glob("home/hub/*"))


def test_a_gated_model_wants_the_launchs_token(preflight, hub):
    hub.gated["lab/it"] = "sesame-opens"
    refused = preflight("vllm", "serve", "lab/it", env=hub.env)
    assert (refused.graded, refused.first["title"]) == (["error model-access"], "lab/it is gated")
    opened = preflight("HF_TOKEN=sesame-opens", "vllm", "serve", "lab/it", env=hub.env)
    assert opened.graded == []
    assert "sesame" not in json.dumps(opened.json)


@pytest.mark.parametrize("launch", [("lab/other",), ("lab/it", "--revision", "nope")])
def test_what_the_hub_lacks(launch, preflight, hub):
    assert preflight("vllm", "serve", *launch, env=hub.env).graded == ["error model-access"]


@pytest.mark.parametrize(("status", "said"), [(500, "answered 500"), (429, "too many requests")])
def test_a_hub_that_fails_makes_the_check_incomplete(status, said, preflight, hub):
    hub.status = status
    checked = preflight("vllm", "serve", "lab/it", env=hub.env)
    assert (checked.verdict, checked.status) == ("incomplete", 0)
    assert said in checked.not_checked["model-access"]


def test_a_huge_configuration_is_not_downloaded(preflight, hub):
    hub.models["lab/it"]["config.json"] = bytes(80 << 20)
    checked = preflight("vllm", "serve", "lab/it", env=hub.env)
    assert "over the limit" in checked.not_checked["model-access"]
    assert hub.delivered < 40 << 20


OFFICIAL, OWN = "vllm/vllm-openai:v0.8.5", "vllm-base:0.8.5-cu121"
VOLUME = ("-v", "models:/root/.cache/huggingface")


def in_docker(preflight, hub, image, *options):
    line = ("docker", "run", "--gpus", "all", "-e", "HF_ENDPOINT", *options, image)
    return preflight(*line, "--model", "lab/it", env=hub.env)


def test_a_cache_in_a_volume_is_neither_empty_nor_on_a_full_disk(preflight, hub):
    hub.models["lab/it"][SHARDS[0]] = models.safetensors({"mtp.weight": ("BF16", 1 << 55)})[0]
    assert in_docker(preflight, hub, OFFICIAL, *VOLUME).graded == []
    offline = ("-e", "HF_HUB_OFFLINE=1")
    for image, options, place in ((OFFICIAL, VOLUME, "volume models"), (OWN, (), "image")):
        checked = in_docker(preflight, hub, image, *offline, *options)
        assert (checked.graded, place in checked.not_checked["model-access"]) == ([], True)
    assert "Nothing is mounted at /root/" in in_docker(preflight, hub, OFFICIAL, *offline).words


def test_a_token_is_looked_for_in_the_home_that_the_mounts_tell(preflight, hub, tmp_path):
    hub.gated["lab/it"] = "sesame-opens"
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("sesame-opens")
    mount = ("-v", f"{tmp_path}/home:/home/vllm/.cache/huggingface")
    assert in_docker(preflight, hub, OWN, *mount).graded == []
    assert in_docker(preflight, hub, OFFICIAL, *mount).graded == ["error model-access"]
    alone = ("-v", f"{tmp_path}/home/token:/root/.cache/huggingface/token")
    assert in_docker(preflight, hub, OFFICIAL, *alone).graded == []
    assert in_docker(preflight, hub, OFFICIAL, *VOLUME).graded == ["warning model-access"]


def test_the_cache_and_offline_mode(preflight, hub, tmp_path):
    offline = {**hub.env, "HF_HUB_OFFLINE": "1"}
    assert "offline mode" in preflight("vllm", "serve", "lab/it", env=offline).words
    snapshot = in_the_cache(tmp_path / "home")
    assert origin(preflight("vllm", "serve", "lab/it", env=hub.env)) == ([], "cache", "headers")
    (snapshot / SHARDS[1]).unlink()
    assert "is missing" in preflight("vllm", "serve", "lab/it", env=offline).words
    assert hub.sent == 0
    # Online, vLLM goes on with the download.
    assert origin(preflight("vllm", "serve", "lab/it", env=hub.env)) == ([], "hub", "headers")


def test_a_download_that_the_disk_cannot_hold(preflight, hub):
    hub.models["lab/it"][SHARDS[0]] = models.safetensors({"mtp.weight": ("BF16", 1 << 55)})[0]
    assert preflight("vllm", "serve", "lab/it", env=hub.env).graded == ["error cache-unwritable"]


def test_a_container_sees_the_cache_only_if_it_is_mounted(preflight, hub, tmp_path):
    in_the_cache(tmp_path / "home")
    line = ("docker", "run", "--gpus", "all", "-e", "HF_ENDPOINT")
    mount = ("-v", f"{tmp_path}/home:/root/.cache/huggingface")
    for options, source in (((), "hub"), (mount, "cache")):
        checked = preflight(*line, *options, "an/image", "--model", "lab/it", env=hub.env)
        assert origin(checked) == ([], source, "headers")


@pytest.mark.parametrize("setting", ["XDG_CACHE_HOME=/me/.cache", "HOME=/me"])
def test_a_containers_own_variables_move_its_cache(setting, preflight, hub, tmp_path):
    in_the_cache(tmp_path / "home")
    options = ("-e", "HF_ENDPOINT", "-e", setting, "-v", f"{tmp_path}/home:/me/.cache/huggingface")
    line = ("docker", "run", "--gpus", "all", *options, "an/image", "--model", "lab/it")
    assert origin(preflight(*line, env=hub.env)) == ([], "cache", "headers")


def test_a_mirror_that_ignores_ranges_is_not_asked_for_every_shard(preflight, hub):
    hub.answers_ranges = False
    assert origin(preflight("vllm", "serve", "lab/it", env=hub.env)) == ([], "hub", "config")
    assert [file for file in hub.whole_files if file in SHARDS] == [SHARDS[0]]


def test_a_spent_download_allowance(preflight, hub):
    hub.status = 402
    checked = preflight("vllm", "serve", "lab/it", env=hub.env)
    assert (checked.graded, "allowance" in checked.words) == (["error model-access"], True)


def test_mistrals_own_files_in_the_cache_are_no_fault_offline(preflight, hub, tmp_path):
    offline = {**hub.env, "HF_HUB_OFFLINE": "1"}
    snapshot = in_the_cache(tmp_path / "home")
    (snapshot / SHARDS[0]).rename(snapshot / "consolidated.safetensors")
    (snapshot / SHARDS[1]).unlink()
    assert origin(preflight("vllm", "serve", "lab/it", env=offline)) == ([], "cache", "headers")
    (snapshot / "config.json").rename(snapshot / "params.json")
    checked = preflight("vllm", "serve", "lab/it", env=offline)
    assert (checked.graded, "Mistral's" in checked.not_checked["model-access"]) == ([], True)


def test_offline_the_cache_serves_despite_a_download_dir(preflight, hub, tmp_path):
    in_the_cache(tmp_path / "home")
    line = ("vllm", "serve", "lab/it", "--download-dir", "elsewhere")
    offline = preflight(*line, env={**hub.env, "HF_HUB_OFFLINE": "1"})
    assert "error model-access" not in offline.graded
    assert origin(preflight(*line, env=hub.env))[1] == "hub"
