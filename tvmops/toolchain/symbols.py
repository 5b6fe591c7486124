"""Reads and edits object files, with no need for a cross objcopy. All are little-endian."""

import struct

from tvmops.targets.cpu import Architecture
from tvmops.targets.host import elf_architecture

_MACH_O = b"\xcf\xfa\xed\xfe"
_MACH_O_MACHINES: dict[bytes, Architecture] = {b"\x07\0\0\x01": "x86_64", b"\x0c\0\0\x01": "aarch64"}
_COFF_MACHINES: dict[bytes, Architecture] = {b"\x64\x86": "x86_64", b"\x64\xaa": "aarch64"}


def kind_of(code: bytes) -> tuple[str, Architecture | None]:
    """An object file's format, and its architecture if that is one of ours."""
    if code.startswith(b"\x7fELF"):
        return "ELF", elf_architecture(code)
    if code.startswith(_MACH_O):
        return "Mach-O", _MACH_O_MACHINES.get(code[4:8])
    return "COFF", _COFF_MACHINES.get(code[:2])


def with_prefixed_symbols(code: bytes, prefix: str) -> bytes:
    """An object in which every symbol that others could link to starts with `prefix`.

    TVM puts weak float16 conversions such as __extendhfsf2 in each object. From a static library, they would replace
    the C compiler's own in the user's program.
    """
    rename = {"ELF": _in_elf, "Mach-O": _in_mach_o, "COFF": _in_coff}[kind_of(code)[0]]
    return bytes(rename(bytearray(code), prefix.encode()))


def _prefixed(names: bytearray, name: bytes, prefix: bytes, lead: bytes = b"") -> int:
    """Adds the new name to a table of strings, and returns where. `lead` starts every C name of the format."""
    name, start = name.removeprefix(lead), len(names)
    names += lead + prefix * (not name.startswith(prefix)) + name + b"\0"
    return start


def _name_at(names: bytearray, start: int) -> bytes:
    return bytes(names[start : names.index(0, start)])


def _in_elf(elf: bytearray, prefix: bytes) -> bytearray:
    symbol_table, local, undefined, is_64 = 2, 0, 0, elf[4] == 2
    word = "Q" if is_64 else "I"
    first_section, section_bytes, sections = struct.unpack_from(f"<24x{word * 3}10xHH", elf)[2:]
    # Name, type, flags, address, offset, size, link, info, alignment, entry size.
    section = struct.Struct(f"<II{word * 4}II{word * 2}")
    headers = [list(section.unpack_from(elf, first_section + index * section_bytes)) for index in range(sections)]
    *_, start, size, link, _, _, step = next(header for header in headers if header[1] == symbol_table)
    strings = headers[link]
    names = elf[strings[4] : strings[4] + strings[5]]
    for entry in range(start, start + size, step):
        at, info, home = struct.unpack_from("<IBxH" if is_64 else "<I8xBxH", elf, entry)
        if info >> 4 != local and home != undefined:
            struct.pack_into("<I", elf, entry, _prefixed(names, _name_at(names, at), prefix))
    strings[4:6] = len(elf), len(names)
    section.pack_into(elf, first_section + link * section_bytes, *strings)
    return elf + names


def _in_mach_o(code: bytearray, prefix: bytes) -> bytearray:
    """The symbols also become private, which keeps them out of a shared library's interface."""
    symbol_table, defined_external, private = 2, 0x0F, 0x10
    command = 32
    while (head := struct.unpack_from("<II", code, command))[0] != symbol_table:
        command += head[1]
    start, count, strings, string_bytes = struct.unpack_from("<4I", code, command + 8)
    names = code[strings : strings + string_bytes]
    for entry in range(start, start + 16 * count, 16):
        at, kind = struct.unpack_from("<IB", code, entry)
        if kind & ~private == defined_external:
            struct.pack_into("<IB", code, entry, _prefixed(names, _name_at(names, at), prefix, b"_"), kind | private)
    names += bytes(-len(names) % 8)
    # The strings come last.
    struct.pack_into("<I", code, command + 20, len(names))
    return code[:strings] + names


def _in_coff(code: bytearray, prefix: bytes) -> bytearray:
    """TVM's directives to export each function are blanked too."""
    external, weak, entry_bytes = 2, 105, 18
    sections, start, count = struct.unpack_from("<2xH4xII", code)
    for header in range(20, 20 + 40 * sections, 40):
        name, size, offset = struct.unpack_from("<8s8xII", code, header)
        if name == b".drectve":
            code[offset : offset + size] = b" " * size
    entry, strings = start, start + entry_bytes * count
    names = code[strings:]
    while entry < strings:
        short, home, kind, extra_entries = struct.unpack_from("<8s4xh2xBB", code, entry)
        if kind == weak or (kind == external and home):
            name = short.rstrip(b"\0") if any(short[:4]) else _name_at(names, int.from_bytes(short[4:], "little"))
            struct.pack_into("<II", code, entry, 0, _prefixed(names, name, prefix))
        entry += entry_bytes * (1 + extra_entries)
    # The table of strings starts with its own size.
    struct.pack_into("<I", names, 0, len(names))
    return code[:strings] + names
