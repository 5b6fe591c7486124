"""Keeps an object file's symbols to itself, with no need for a cross objcopy."""

import struct

_SYMBOL_TABLE, _LOCAL, _UNDEFINED = 2, 0, 0


def with_prefixed_symbols(code: bytes, prefix: str) -> bytes:
    """A little-endian ELF object in which every symbol that others could link to starts with `prefix`.

    TVM puts weak float16 conversions such as __extendhfsf2 in each object. From a static library, they would replace
    the C compiler's own in the user's program.
    """
    elf, is_64 = bytearray(code), code[4] == 2
    word = "Q" if is_64 else "I"
    first_section, section_bytes, sections = struct.unpack_from(f"<24x{word * 3}10xHH", elf)[2:]
    # Name, type, flags, address, offset, size, link, info, alignment, entry size.
    section = struct.Struct(f"<II{word * 4}II{word * 2}")
    headers = [list(section.unpack_from(elf, first_section + index * section_bytes)) for index in range(sections)]
    *_, start, size, link, _, _, step = next(header for header in headers if header[1] == _SYMBOL_TABLE)
    strings = headers[link]
    names = elf[strings[4] : strings[4] + strings[5]]
    for entry in range(start, start + size, step):
        at, info, home = struct.unpack_from("<IBxH" if is_64 else "<I8xBxH", elf, entry)
        name = names[at : names.index(0, at) + 1]
        if info >> 4 != _LOCAL and home != _UNDEFINED and not name.startswith(prefix.encode()):
            struct.pack_into("<I", elf, entry, len(names))
            names += prefix.encode() + name
    strings[4:6] = len(elf), len(names)
    section.pack_into(elf, first_section + link * section_bytes, *strings)
    return bytes(elf + names)
