"""Files as people save them become the same text."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.collect.runtime.env_file import parse_variables
from doctor.text import decode

TEXT = "# caf\u00e9 \u20ac\nvllm==0.8.5\u00a0# \u201cpinned\u201d\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_with_and_without_a_byte_order_mark(mark, encoding):
    assert decode((mark + TEXT).encode(encoding)) == TEXT


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_the_windows_code_page_even_behind_the_mark_of_utf_8(mark):
    assert decode(mark + TEXT.encode("cp1252")) == TEXT


@given(
    st.sampled_from(["", "# coding: cp1252\n", "x" * 300_000]),
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
)
def test_utf_8_is_never_misread(start, text):
    assert decode((start + text).encode()) == start + text


def test_the_output_of_env_0_is_not_taken_for_utf_16():
    data = b"PATH=/usr/bin:/bin\0HOME=/root\0LS=\x1b[0m\0X=\x01\0"
    assert parse_variables(data, {}) == {
        "PATH": "/usr/bin:/bin",
        "HOME": "/root",
        "LS": "\x1b[0m",
        "X": "\x01",
    }
