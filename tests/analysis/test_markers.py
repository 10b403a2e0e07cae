"""The quick reading of markers and requirements, against packaging's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import Marker, default_environment
from packaging.requirements import Requirement

from doctor.analysis.markers import marker_holds
from doctor.analysis.packages import _requirement

VALUES = {**default_environment(), "sys_platform": "linux", "extra": "a-b"}
NAMES = ["python_version", "python_full_version", "sys_platform", "extra", "platform_release", "x"]
COMPARISONS = st.builds(
    "{0}{4}{1}{4}{3}{2}{3}".format,
    st.sampled_from(NAMES),
    st.sampled_from(["==", "==", "!=", "<", "<=", ">", ">=", "~=", " in "]),
    st.sampled_from(["3", "3.9", "3.11", "3.12.1", "3.*", "linux", "Linux", "A_B", "or", ""]),
    st.sampled_from("'\""),
    st.sampled_from(["", " "]),
)
MARKERS = st.recursive(
    COMPARISONS,
    lambda inner: (
        st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=5,
)


def answer(ask):
    try:
        return ask()
    except ValueError:
        return None


@settings(max_examples=600)
@given(MARKERS, st.sampled_from(["3.9.18", "3.12.1", "3.14.0rc1"]))
def test_the_answers_are_the_same(marker, python):
    short = python.rpartition(".")[0]
    values = {**VALUES, "python_version": short, "python_full_version": python}
    assert answer(lambda: marker_holds(marker, values)) == answer(
        lambda: Marker(marker).evaluate(values)
    )


@pytest.mark.parametrize(
    "text", ["a", "a>=1,<2", "a (>=1,!=1.3.*)", "a[x, y]==1", "a [x] (~=1.2)", "a @ file:///a.whl"]
)
def test_requirements_are_read_alike(text):
    theirs = Requirement(text)
    assert _requirement(text) == (theirs.name, theirs.specifier, theirs.extras)
