"""Compile small shared objects."""

import shutil
import subprocess
from pathlib import Path

_cache = {}


def use_cache(folder):
    _cache.clear()
    _cache["folder"] = folder


def library(
    path, *, defines=(), calls=(), needs=(), versions=None, rpath=None, runpath=None,
    soname=True, source="", flags=(),
):  # fmt: skip
    """`needs` are the paths to link against; `versions` maps a version to its symbols."""
    path = Path(path)
    defines = [*defines, *(name for names in (versions or {}).values() for name in names)]
    code = [source]
    for n, name in enumerate(defines):
        code.append(f'int d{n}(void) __asm__("{name}"); int d{n}(void) {{ return 0; }}')
    for n, name in enumerate(calls):
        code.append(f'int c{n}(void) __asm__("{name}");')
        code.append(f"__attribute__((used)) static int u{n}(void) {{ return c{n}(); }}")
    options = ["-Wl,--no-as-needed", *flags]
    if soname:
        options.append(f"-Wl,-soname,{path.name}")
    if rpath:
        options.append(f"-Wl,--disable-new-dtags,-rpath,{rpath}")
    if runpath:
        options.append(f"-Wl,--enable-new-dtags,-rpath,{runpath}")
    script = "".join(
        f"{version} {{ global: {';'.join(names)}; }};" if names else f"{version} {{ }};"
        for version, names in (versions or {}).items()
    )
    key = (
        "\n".join(code),
        tuple(options),
        script,
        *((Path(n).name, Path(n).read_bytes()) for n in needs),
    )
    if key not in _cache:
        output = _cache["folder"] / f"{len(_cache)}.so"
        if script:
            output.with_suffix(".map").write_text(script)
            options.append(f"-Wl,--version-script,{output.with_suffix('.map')}")
        links = [f for n in map(Path, needs) for f in (f"-L{n.parent}", f"-l:{n.name}")]
        command = ["cc", "-shared", "-fPIC", "-o", output, "-x", "c", "-", *options, *links]
        subprocess.run(command, input=key[0], text=True, check=True)
        _cache[key] = output
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    shutil.copy(_cache[key], path)
    return path
