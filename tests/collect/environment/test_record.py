"""Searching RECORD files, against parsing them whole."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from doctor.collect.environment import record

NAMES = st.sampled_from(["__init__.py", "a.py", "b.so", "libc.so.1.2", "d.some", "sub/__init__.py"])
PACKAGES = st.dictionaries(
    st.sampled_from(["pkg/", "pkg_two/", "x-1.dist-info/", "../../bin/", "__pycache__/"]),
    st.lists(NAMES, unique=True),
)


@given(PACKAGES, st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_the_search_finds_what_csv_finds(packages, lone_module, newline):
    paths = [folder + name for folder, names in packages.items() for name in names]
    paths += ["lone.py"] if lone_module else []
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows((path, "sha256=x", 7) for path in paths)
    data = text.getvalue().encode()
    libraries = [(path, 7) for path in paths if path.endswith((".so", ".so.1.2"))]
    assert list(record.shared_objects(data)) == libraries
    entry_points = ("pkg/__init__.py", "pkg_two/__init__.py", "lone.py")
    assert list(record.top_level_modules(data)) == [path for path in paths if path in entry_points]
    modules = [path for path in paths if path.startswith("pkg/") and path.endswith(".py")]
    found = record.modules_under(data, "pkg")
    assert sorted(f"{folder}/{n}" for folder in found for n in found[folder]) == sorted(modules)
