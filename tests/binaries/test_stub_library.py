import ctypes
import io
import os

import pytest
from elftools.elf.elffile import ELFFile

from doctor.binaries.stub_library import MACHINES, stub_library
from tests.support.native import library


@pytest.mark.parametrize("count", [1, 5000])
def test_the_loader_takes_it_for_the_library_that_another_needs(tmp_path, count):
    soname, names = f"libzebra{count}.so.1", [f"zebra{count}_{n}" for n in range(count)]
    real = library(tmp_path / "elsewhere" / soname, defines=names[-1:])
    user = library(tmp_path / "user.so", calls=names[-1:], needs=[real])
    with pytest.raises(OSError, match="cannot open"):
        ctypes.CDLL(user)
    (tmp_path / "stub").write_bytes(stub_library(soname, names, 100, os.uname().machine))
    stub = ctypes.CDLL(tmp_path / "stub")
    assert {stub[name]() for name in names} == {100}
    assert not hasattr(stub, "another")
    ctypes.CDLL(user)


@pytest.mark.parametrize("machine", MACHINES)
def test_pyelftools_reads_it(machine):
    elf = ELFFile(io.BytesIO(stub_library("libzebra.so.1", ["first", "second"], 100, machine)))
    (dynamic,) = elf.iter_segments("PT_DYNAMIC")
    assert elf["e_machine"] == f"EM_{machine.upper()}"
    assert [symbol.name for symbol in dynamic.iter_symbols()] == ["", "first", "second"]
    assert next(dynamic.iter_tags("DT_SONAME")).soname == "libzebra.so.1"
