"""Secrets are planted wherever a user keeps one. No command may print one or write one down."""

import json
import shlex

import pytest

from doctor.snapshot.secrets import without_logins
from tests.support import models
from tests.support.build_contexts import PYTHON, publish_nightly
from tests.support.logs import raised, start
from tests.support.tiny_source import write_source

MARK = "pl4nted"
FORMS = [("--format=text", "--verbose"), ("--format=markdown",), ("--format=json",)]
# The login that the index demands, and the query that it ignores.
LOGINS = {"password": f"me:{MARK}-password", "token-only": f"{MARK}-token:"}
QUERY = f"?token={MARK}-query"
ADDRESSES = [
    f"https://me:{MARK}-password@example.invalid/x",
    f"https://me:{MARK}/with+slash@example.invalid/x",
    f"https://{MARK}-token@example.invalid/x",
    f"https://example.invalid/x?a=1&X-Amz-Signature={MARK}-query",
]
SECRET_NAMES = [
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "VLLM_API_KEY",
    "AWS_SECRET_ACCESS_KEY",
    "NGC_KEY",
    "REDIS_PASS",
    "GITHUB_PAT",
    "VLLM_PROXY_AUTH",
    "UV_INDEX_OWN_PASSWORD",
]
VARIABLES = {name: f"{MARK}-{number}" for number, name in enumerate(SECRET_NAMES)}
VARIABLES |= {"VLLM_MIRROR": ADDRESSES[0], "TORCH_MIRROR": ADDRESSES[1], "VLLM_PORT": ADDRESSES[3]}
FLAGS = shlex.split(f"""
    --api-key {MARK}-first {MARK}-second --hf-token={MARK}-flag --hf_token {MARK}-underscore
    --ssl-key-passphrase {MARK}-phrase --model-loader-extra-config '{{"access_key": "{MARK}-json"}}'
    --otlp-traces-endpoint {ADDRESSES[0]} --tokenizer={ADDRESSES[3]}
""")


def silent(harness, *arguments, **how):
    """Runs the command, whatever its status."""
    result = harness.run_doctor(*arguments, **how)
    said = result.stdout + result.stderr
    assert said
    assert "internal error" not in said
    assert MARK not in said, said
    return result


def holders(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if MARK.encode() in path.read_bytes()]


def behind(harness, login):
    """Puts the indexes behind a login, and returns their root as the user writes it."""
    harness.index.login = LOGINS[login]
    root = harness.index.root.replace("//", f"//{LOGINS[login].rstrip(':')}@")
    harness.env |= VARIABLES | {
        "UV_DEFAULT_INDEX": f"{root}/simple",
        "VLLM_DOCTOR_VLLM_INDEX": f"{root}/vllm",
        "VLLM_DOCTOR_TORCH_INDEX": f"{root}/torch",
    }
    return root


@pytest.fixture
def served(harness):
    wheel = "/files/cowsay-1.0-py3-none-any.whl"
    harness.index.files[wheel + QUERY] = harness.index.files[wheel]
    return wheel + QUERY


@pytest.fixture
def planted(harness, tmp_path_factory):
    """A broken venv whose metadata holds logins, under variables that hold secrets."""
    harness.wrong_torch()
    metadata = next(harness.site.glob("vllm-*.dist-info"))
    needs = "".join(f"Requires-Dist: tool{n} @ {url}\n" for n, url in enumerate(ADDRESSES))
    head, _, rest = (metadata / "METADATA").read_text().partition("\n")
    (metadata / "METADATA").unlink()
    (metadata / "METADATA").write_text(f"{head}\n{needs}{rest}")
    for package, url in (("vllm", ADDRESSES[0]), ("torch", ADDRESSES[3])):
        record = next(harness.site.glob(f"{package}-*.dist-info")) / "direct_url.json"
        record.write_text(json.dumps({"url": url, "archive_info": {}}))
    harness.env |= VARIABLES
    return harness


def test_check_snapshot_and_targets(planted):
    python = ("--python", planted.venv)
    (planted.folder / "env").write_text("".join(f"{n}='{v}'\n" for n, v in VARIABLES.items()))
    for form in FORMS:
        assert silent(planted, "check", *python, *form).returncode == 1
        assert silent(planted, "targets", *python, form[0]).returncode == 0
    assert silent(planted, "check", *python, "--deep", "--env-file=env", *FORMS[2]).returncode == 1
    saved = silent(planted, "snapshot", *python).stdout
    assert "VLLM_API_KEY" in saved
    assert silent(planted, "check", "--from=-", *FORMS[0], stdin=saved).returncode == 1
    planted.doctor("snapshot", *python, "-o", "saved.json")
    assert MARK not in (planted.folder / "saved.json").read_text()
    silent(planted, "fix", *python, "--dry-run")
    silent(planted, "lock", *python)


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form[0])
def test_explain(harness, form):
    settings = [f"{name}={value}" for name, value in VARIABLES.items()]
    complaints = [
        f"vllm: error: unrecognized arguments: --zebra {' '.join(FLAGS)}",
        raised(f"OSError: cannot fetch {' or '.join(ADDRESSES)}"),
        raised(f"ValueError: bad variables {' '.join(settings)}"),
        raised(f"KeyError: {VARIABLES!r}"),
        start(model=ADDRESSES[0], api_key=f"{MARK}-arg") + raised(f"KeyError: '{MARK}-arg'"),
        "\n".join(["PyTorch version: 2.6.0", *settings, f"ValueError: {VARIABLES['NGC_KEY']}"]),
        json.dumps({"log": raised(f"OSError: Authorization: Bearer {MARK}-header")}),
    ]
    for text in complaints:
        assert silent(harness, "explain", *form, stdin=text, rig=None).returncode == 1


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form[0])
def test_preflight(planted, form):
    write_source(planted.site / "vllm")
    models.saved(planted.folder / "it", models.QWEN3_06B)
    (planted.folder / "c.yaml").write_text(f"api-key: {MARK}-yaml\nhf_token: [{MARK}-list]\n")
    settings = [f"{name}={value}" for name, value in VARIABLES.items()]
    (planted.folder / "env").write_text("\n".join(settings))
    passed = [word for setting in settings for word in ("-e", setting)]
    passed += [f"-eHF_TOKEN={MARK}-joined", f"--env=API_KEY={MARK}-long", "--env-file=env"]
    launches = [
        (*settings, "vllm", "serve", "./it", "-tp", "3", "--config", "c.yaml", *FLAGS),
        ("vllm", "serve", ADDRESSES[0], "--dtype", ADDRESSES[3]),
        ("docker", "run", "--gpus=all", *passed, "vllm/vllm-openai:v0.8.5", "/it", "-tp=3", *FLAGS),
    ]
    for launch in launches:
        options = ("--python", planted.venv, "--ignore=port-in-use", *form)
        result = silent(planted, "preflight", *options, "--", *launch, env={"HF_HUB_OFFLINE": 1})
        assert result.returncode == 1


@pytest.mark.parametrize("login", LOGINS)
def test_fix_lock_and_docker(harness, served, login):
    harness.wrong_torch()
    publish_nightly(harness, 1)
    pins = harness.doctor("lock", "--vllm=0.8.5").stdout
    root = behind(harness, login)
    (harness.folder / "given.txt").write_text(
        f"{pins}--extra-index-url {root}/simple\ncowsay @ {root}{served}\n"
    )
    digest = harness.index._listed["cowsay"][served[7:].partition("?")[0]]["hashes"]["sha256"]
    (harness.folder / "hashed.txt").write_text(
        f"{pins}cowsay @ {root}{served} --hash=sha256:{digest}\n"
    )
    commands = [
        ("fix", "--python", harness.venv, "--dry-run"),
        ("fix", "--python", harness.venv, "--lock=hashed.txt", "--yes"),
        ("lock", "--lock=hashed.txt"),
        ("lock", "--lock=hashed.txt", "--lock-format=uv", "-o", "out/uv"),
        ("lock", "--lock=hashed.txt", "--lock-format=pylock", "-o", "out/pylock.toml"),
        ("lock", "--lock=hashed.txt", "--wheelhouse=out/wheels"),
        ("lock", "--lock=given.txt"),
        ("lock", "--target=cu130-nightly"),
        ("targets", "--nightly", "--format=json"),
        ("docker", "--lock=hashed.txt", PYTHON, "-o", "out/image"),
        ("docker", "--vllm=0.8.5", PYTHON, f"--with=cowsay @ {root}{served}", "-o", "out/with"),
    ]
    for command in commands:
        result = silent(harness, *command)
        assert result.returncode == 0, result.stderr
    assert harness.versions()["cowsay"] == "1.0"
    assert holders(harness.folder / "out", harness.store) == []
    # Installers record where a wheel came from, less its login.
    (record,) = holders(harness.venv)
    assert json.loads(record.read_text())["url"] == harness.index.root + served


@pytest.mark.parametrize("login", LOGINS)
def test_an_index_that_refuses_the_login(harness, served, login):
    pins = harness.doctor("lock", "--vllm=0.8.5").stdout
    root = behind(harness, login)
    harness.index.login = "another:login"
    (harness.folder / "pins.txt").write_text(pins)
    (harness.folder / "url.txt").write_text(f"vllm @ {root}/vllm-0.8.5-py3-none-any.whl{QUERY}\n")
    for command in (
        ("fix", "--dest=new", "--lock=pins.txt", "--yes"),
        ("fix", "--dest=new", "--lock=url.txt", "--yes"),
        ("lock", "--vllm=0.8.5", f"--find-links={root}/links{QUERY}"),
        ("lock", "--lock=pins.txt", "--wheelhouse=wheels"),
        ("docker", "--target=cu130-nightly"),
        ("targets", "--nightly"),
    ):
        assert silent(harness, *command).returncode == 2


def test_an_address_that_uv_cannot_parse(harness):
    (harness.folder / "pins.txt").write_text(harness.doctor("lock", "--vllm=0.8.5").stdout)
    broken = harness.index.url.replace("//", f"//me:{MARK}/slash@")
    for command in (
        ("fix", "--dest=new", "--lock=pins.txt", "--yes"),
        ("lock", "--vllm=0.8.5"),
        ("docker", "--target=cu121"),
    ):
        assert silent(harness, *command, env={"UV_DEFAULT_INDEX": broken}).returncode == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "--api-key", f"{MARK}-flag"),
        ("check", "--from", ADDRESSES[1]),
        ("check", "--env-file", f"HF_TOKEN={MARK}-file"),
        ("check", "--env-file=broken"),
        ("snapshot", "-o", ADDRESSES[2]),
        ("explain", ADDRESSES[3]),
        ("preflight", f"--hf-token={MARK}-flag", "--", "vllm", "serve"),
        ("preflight", "--", f"vllm serve --api-key '{MARK}-unclosed"),
        ("preflight", "--", "docker", "run", "-e", f"HF_TOKEN={MARK}-variable"),
        ("fix", "--index-url", ADDRESSES[0]),
        ("fix", "--dest=new", "--lock", ADDRESSES[0]),
        ("lock", "--vllm", ADDRESSES[0]),
        ("lock", "--lock=broken"),
        ("docker", "-e", f"HF_TOKEN={MARK}-variable"),
        ("docker", "--model", ADDRESSES[1]),
        ("docker", "--with", ADDRESSES[2]),
        ("docker", "--ca-cert", ADDRESSES[0]),
        ("targets", "--format", ADDRESSES[3]),
    ],
    ids=lambda arguments: " ".join(arguments[:2])[:24],
)
def test_a_mistake_is_not_echoed(harness, arguments):
    (harness.folder / "broken").write_text(f"HF_TOKEN='{MARK}-unclosed\n")
    assert silent(harness, *arguments).returncode == 2


@pytest.mark.parametrize(
    "address",
    [
        "http://host:8000/a@b",
        "http://[::1]:80/a@b",
        "git+https://host/repo.git@v1",
        "docker://vllm/vllm-openai:latest@sha256:ab",
        "oras://registry:tag/x@sha256:ab",
        "https://host/links?page=2#sha256=ab",
    ],
)
def test_an_address_with_no_secret_stays_whole(address):
    assert without_logins(address) == address
