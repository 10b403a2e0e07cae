import pytest

from tests.support.logs import first, graded, words

NO_WHEEL = (
    "error: Distribution `vllm==0.20.0 @ registry+https://me:pw@index.example/nightly` can't be "
    "installed because it doesn't have a source distribution or wheel for the current platform\n\n"
    "hint: You're on {} (`{}`), but `vllm` only has wheels for: `manylinux_2_28_aarch64`"
)
NOT_FOUND = "ERROR: Could not find a version that satisfies the requirement {} (from versions: {})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            NO_WHEEL.format("Linux", "manylinux_2_31_x86_64"),
            ["//index.example/nightly has no wheel of vllm==0.20.0 for manylinux_2_31_x86_64"],
        ),
        (NOT_FOUND.format("vllm==0.8.9", "0.8.4, 0.8.5"), ["no vllm==0.8.9", "such as 0.8.5"]),
        (NOT_FOUND.format("torch==2.6.0+cu124", "2.6.0"), ["download.pytorch.org/whl/cu124"]),
        (
            "WARNING: Retrying: Failed to establish a new connection\n"
            + NOT_FOUND.format("vllm", "none"),
            ["could not be reached for vllm", "HTTPS_PROXY"],
        ),
        (
            "error: Failed to fetch: `https://index.example/a/vllm-0.9.0-cp38-abi3-any.whl`\n"
            "  Caused by: HTTP status client error (404 Not Found)",
            ["https://index.example/a answers 404 for vllm-0.9.0-cp38-abi3-any.whl"],
        ),
        (
            "  \N{MULTIPLICATION SIGN} No solution found when resolving dependencies:\n"
            "    Because there is no version of vllm==9.9, your requirements are unsatisfiable.",
            ["no vllm==9.9"],
        ),
    ],
)
def test_the_package_the_index_and_the_platform_are_named(text, expected):
    finding = first(text)
    assert (graded(text), finding.stage) == (["error wheel-unavailable"], "install")
    assert [part for part in expected if part not in words(finding)] == []
    assert "Use Linux" not in words(finding)
    assert "pw@" not in words(finding)


def test_only_someone_on_another_system_is_told_to_use_linux():
    finding = first(NO_WHEEL.format("Windows", "win_amd64"))
    assert (finding.id, "Use Linux" in words(finding)) == ("platform-unsupported", True)
