"""The script with which the examined interpreter, started as `python -S`, describes itself.

It lets the interpreter's own `site` module choose the site folders, since Debian, Fedora and
conda each patch that choice, but keeps it from running anything that is installed there.
"""

import _imp
import os
import site
import sys


def refuse_startup_files(event: str, arguments: "tuple[object, ...]") -> None:
    """An audit hook that keeps `site` from reading any `.pth` or `.start` file."""
    # `site` skips a file that it cannot open.
    if event == "open" and str(arguments[0]).endswith((".pth", ".start")):
        raise OSError("not while being examined")


def describe() -> "dict[str, object]":
    """Return this interpreter's version, paths and requirement markers."""
    standard_library = list(sys.path)
    sys.addaudithook(refuse_startup_files)
    for hook in ("execsitecustomize", "execusercustomize", "enablerlcompleter"):
        setattr(site, hook, lambda: None)
    site.main()

    system = os.uname()
    version = ".".join(map(str, sys.version_info[:3]))
    full_version = sys.version.split()[0].rstrip("+")
    # Paths go as bytes: the two interpreters may not decode them alike.
    return {
        "executable": os.fsencode(sys.executable),
        "version": version,
        "prefix": os.fsencode(sys.prefix),
        "include": os.fsencode(
            "%s/include/python%d.%d%s" % (sys.base_prefix, *sys.version_info[:2], sys.abiflags)
        ),
        "is_venv": sys.prefix != sys.base_prefix,
        "os_module": os.fsencode(os.__file__),
        "standard_library": [os.fsencode(path) for path in standard_library],
        "site_folders": [os.fsencode(path) for path in sys.path if path not in standard_library],
        "user_site": os.fsencode(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        "extension_suffixes": _imp.extension_suffixes(),
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": full_version,
            "os_name": os.name,
            "platform_machine": system.machine,
            "platform_python_implementation": (
                "CPython" if sys.implementation.name == "cpython" else sys.implementation.name
            ),
            "platform_release": system.release,
            "platform_system": system.sysname,
            "platform_version": "",
            "python_full_version": full_version,
            "python_version": version.rpartition(".")[0],
            "sys_platform": sys.platform,
        },
    }
