"""Write a shared library whose functions all return one number, with no compiler.

Source: "ELF Header", "Program Header", "Dynamic Section" and "Hash Table" in the System V ABI.
"""

import struct
from collections.abc import Collection

MACHINES = {"x86_64": 62, "aarch64": 183}
_HEADER, _SEGMENT, _SYMBOL = "<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ"
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_READ_RUN, _READ_WRITE, _GLOBAL_FUNCTION = 5, 6, 0x12
_HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 4, 5, 6, 10, 11, 14
_LARGEST_PAGE = 1 << 16


def stub_library(soname: str, functions: Collection[str], result: int, machine: str) -> bytes:
    """`machine` is a key of `MACHINES`, and `result` is below 65536."""
    code = {
        "x86_64": struct.pack("<BIB", 0xB8, result, 0xC3),  # mov eax, result; ret
        "aarch64": struct.pack("<II", 0x52800000 | result << 5, 0xD65F03C0),  # mov w0, result; ret
    }[machine]
    code_at = struct.calcsize(_HEADER) + 4 * struct.calcsize(_SEGMENT)
    names, symbols = b"\0" + soname.encode() + b"\0", bytes(struct.calcsize(_SYMBOL))
    for function in functions:
        symbols += struct.pack(_SYMBOL, len(names), _GLOBAL_FUNCTION, 0, 1, code_at, len(code))
        names += function.encode() + b"\0"
    # One bucket, whose chain runs from the last symbol to the first.
    count = len(functions)
    table = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    body, places = code, {}
    for tag, part in ((_HASH, table), (_SYMTAB, symbols), (_STRTAB, names), (0, b"")):
        body += bytes(-len(body) % 8)
        places[tag] = code_at + len(body)
        body += part
    dynamic_at = places.pop(0)
    entries = {**places, _STRSZ: len(names), _SYMENT: struct.calcsize(_SYMBOL), _SONAME: 1, 0: 0}
    dynamic = b"".join(struct.pack("<qQ", *entry) for entry in entries.items())
    # Older loaders write to the dynamic section, so it is mapped apart from the code.
    address = dynamic_at + (dynamic_at // _LARGEST_PAGE + 1) * _LARGEST_PAGE
    writable = (_READ_WRITE, dynamic_at, address, address, len(dynamic), len(dynamic))
    segments = (
        (_LOAD, _READ_RUN, 0, 0, 0, dynamic_at, dynamic_at, _LARGEST_PAGE),
        (_LOAD, *writable, _LARGEST_PAGE),
        (_DYNAMIC, *writable, 8),
        (_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
    )
    size = struct.calcsize(_HEADER)
    fields = (3, MACHINES[machine], 1, 0, size, 0, 0, size, struct.calcsize(_SEGMENT), 4, 0, 0, 0)
    header = struct.pack(_HEADER, b"\x7fELF\x02\x01\x01", *fields)
    return header + b"".join(struct.pack(_SEGMENT, *s) for s in segments) + body + dynamic
