"""Which lines of a file fail on a release, by the index."""

from textwrap import dedent

import pytest

from doctor.analysis.code import best_releases, faults_of
from doctor.analysis.releases import as_requirements
from doctor.collect.code.own_files import read_own_files
from tests.support.snapshots import dist, machine

# 0.35.0 has neither that name nor that module.
NAME, MODULE = "from vllm.utils import get_open_port", "from vllm.worker.worker import Worker"
MOVED = "from vllm.utils.network_utils import get_open_port"


@pytest.fixture
def code(tmp_path):
    def read(text):
        (tmp_path / "it.py").write_text(dedent(text))
        found = read_own_files([str(tmp_path / "it.py")])
        assert not found.unread
        return found

    return read


@pytest.fixture
def failing(code):
    def needs(text, version="0.35.0"):
        faults = faults_of(code(text), machine(dist("vllm", version)))
        return [fault.use.need.name or fault.use.need.owner for fault in faults]

    return needs


@pytest.mark.parametrize(
    "text",
    [
        NAME,
        "from vllm.utils import (\n    random_uuid,\n    get_open_port as port,\n)",
        "from \\\n  vllm.utils import get_open_port",
        "import os; from  vllm.utils import get_open_port",
        f"if is_vllm_available():\n    {NAME}",
        f"if find_spec('vllm') and args.use_vllm:\n    {NAME}",
        f"try:\n    import vllm\n    HAS_VLLM = True\nexcept ImportError:\n    HAS_VLLM = False\n"
        f"if HAS_VLLM:\n    {NAME}",
        "def is_vllm_available():\n    return version('vllm') > '0.1'\n"
        f"if is_vllm_available():\n    {NAME}",
        f"class A:\n    async def f(self):\n        {NAME}",
        f"try:\n    {NAME}\nexcept ImportError as e:\n    raise RuntimeError('no vllm') from e",
        f"try:\n    {NAME}\nexcept ImportError:\n    sys.exit(1)",
        f"try:\n    {NAME}\nexcept ModuleNotFoundError:\n    pass",
        f"try:\n    from vllm import LLM\n    {NAME}\nexcept ImportError:\n    pass",
        f"try:\n    {NAME}\nexcept KeyError:\n    pass",
        f"try:\n    def f():\n        {NAME}\nexcept ImportError:\n    pass",
        f"def f():\n    {NAME}\ntry:\n    Layer.f = f\nexcept ImportError:\n    pass",
        f"def main():\n    {NAME}\ntry:\n    main()\nexcept Exception:\n    log()",
        f"if TYPE_CHECKING:\n    pass\nelse:\n    {NAME}",
        f"if vllm_version < '0.5':\n    raise ValueError\n{NAME}",
        f"if hasattr(args, 'port') and conversion:\n    {NAME}",
        f"def f():\n    {NAME}\nif version < '1.0':\n    f()\nf()",
        "import vllm\nvllm.utils.get_open_port()",
        "from vllm import utils as u\nport = u.get_open_port()",
        "import os, vllm.utils as u\nu.get_open_port()",
    ],
)
def test_a_fault(failing, text):
    assert failing(text) == ["get_open_port"]
    assert failing(text, "0.8.5") == []


@pytest.mark.parametrize(
    "text",
    [
        f"try:\n    {NAME}\nexcept ImportError:\n    {MOVED}",
        f"try:\n    {MOVED}\nexcept ImportError:\n    {NAME}",
        f"try:\n    {NAME}\nexcept (OSError, ImportError):\n    get_open_port = None",
        f"try:\n    import vllm\n    {NAME}\n    patch()\nexcept ImportError:\n    pass",
        f"try:\n    {NAME}\nexcept:\n    pass",
        f"try:\n    {MODULE}\nexcept ModuleNotFoundError:\n    pass",
        f"try:\n    import other\nexcept ImportError:\n    {NAME}",
        f"with contextlib.suppress(ImportError):\n    {NAME}",
        f"if typing.TYPE_CHECKING:\n    {NAME}",
        f"if Version(vllm.__version__) >= Version('0.11'):\n    {MOVED}\nelse:\n    {NAME}",
        f"OLD = parse(metadata.version('vllm')) < LIMIT\nif OLD:\n    {NAME}",
        f"def is_old():\n    return vllm.__version__ < LIMIT\nif is_old():\n    {NAME}",
        f"def f():\n    if is_version_ge('vllm', '0.11'):\n        return\n    {NAME}",
        f"def f():\n    {NAME}\nif vllm_version < LIMIT:\n    f()",
        f"import vllm.utils\nif hasattr(vllm.utils, 'get_open_port'):\n    {NAME}",
        f"if find_spec('vllm.worker'):\n    {MODULE}",
        f"try:\n    {MODULE}\n    OLD = True\nexcept ImportError:\n    OLD = False\n"
        f"if OLD:\n    {NAME}",
        f"import vllm.utils\nvllm.utils.get_open_port = ours\n{NAME}",
        f"sys.modules['vllm.worker.worker'] = shim\n{MODULE}",
        "from vllm import envs\nv1 = hasattr(envs, 'VLLM_USE_V1') and envs.VLLM_USE_V1",
        "from vllm import utils\ndef f(utils):\n    utils.get_open_port()",
        "import vllm\nfrom vllm import __path__\nprint(vllm.__file__, vllm.__version__)",
        "from vllm.ir.ops import rotary_embedding\nrotary_embedding.register_impl()",
        "import vllm\ndef f(x: vllm.utils.Device): ...",
        "from vllm.platforms import current_platform\ncurrent_platform.anything()",
        "from .vllm.utils import get_open_port\nimport vllm_ascend.utils",
        f'"""\n{NAME}\n"""\n# {NAME}',
    ],
)
def test_no_fault(failing, text):
    assert failing(text) == []


def test_a_fallback_that_fails_too_is_the_fault(failing, code):
    text = f"try:\n    {MODULE}\nexcept ImportError:\n    {NAME}"
    assert failing(text) == ["get_open_port"]
    assert as_requirements(best_releases(code(text)).releases) == "vllm<=0.13.0"


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("from vllm import LLM\nLLM('m', task='embed', dtype='half')", ["task"]),
        (
            "import vllm\nvllm.LLM(\n    'm',\n    num_scheduler_steps=8,\n)",
            ["num_scheduler_steps"],
        ),
        ("from vllm import SamplingParams as P\nP(best_of=2, top_k=1)", ["best_of"]),
        ("from vllm.engine.arg_utils import AsyncEngineArgs as A\nA(device='cuda')", ["device"]),
        (
            "try:\n    from vllm import LLM\nexcept ImportError:\n    LLM = None\nLLM(task=1)",
            ["task"],
        ),
        ("from vllm import LLM\ntry:\n    LLM(task=1)\nexcept Exception:\n    log()", ["task"]),
        (
            "from vllm import LLM\nx = LLM('m')\nx.generate(prompt_token_ids=1)",
            ["prompt_token_ids"],
        ),
        ("from vllm import LLM\ntry:\n    LLM(task=1)\nexcept TypeError:\n    LLM()", []),
        ("from vllm import LLM\nx = LLM('m')\nx = Other()\nx.generate(prompt_token_ids=1)", []),
        ("from vllm import LLM\nfrom crewai import LLM\nLLM(task=1)", []),
        ("import vllm\nfrom sglang import SamplingParams\nSamplingParams(best_of=2)", []),
        ("from vllm import LLM as Base\nclass LLM(Base): ...\nLLM(task=1)", []),
        ("from vllm import LLM\nLLM(task=1) if vllm_version < LIMIT else LLM()", []),
    ],
)
def test_keywords(failing, text, needs):
    assert failing(text) == needs
    assert failing(text, "0.8.5") == []
