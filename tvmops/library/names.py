"""The C names that an export may have."""

import re
from collections.abc import Sequence

from tvmops.errors import InputError, ToolError
from tvmops.ops.fields import refuse
from tvmops.toolchain.compilers import Toolchain

# C++'s own keywords, and names under which libNAME or NAME.h would hide the system's. A compiler finds the rest.
_RESERVED = """
alignas alignof and and_eq bitand bitor bool catch char8_t char16_t char32_t class compl concept const_cast consteval
constexpr constinit co_await co_return co_yield decltype delete dynamic_cast explicit export false friend main mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public reinterpret_cast requires
static_assert static_cast std template this thread_local throw true try typeid typename using virtual xor xor_eq
assert c ctype dl errno features gcc limits m math pthread rt sched stddef stdint stdio stdlib string strings unistd
"""
_STANDARD_HEADERS = ("math", "pthread", "signal", "stdint", "stdio", "stdlib", "string", "time", "unistd")


def check_names(name: object, parts: Sequence[object], toolchain: Toolchain) -> None:
    """Refuses a library's name, or one of its operators', that C or C++ could not use."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)):
        raise refuse("name", name, "up to 64 ASCII letters, digits and underscores, starting with a letter")
    for part in parts:
        if not (isinstance(part, str) and re.fullmatch(r"[A-Za-z0-9_]{1,64}", part)):
            raise refuse("an operator's name", part, "up to 64 ASCII letters, digits and underscores")
    folded = {str(part).lower() for part in parts}
    for part in folded:
        if len(folded) < len(parts) or part in (
            "task",
            "parallel_for",
            "sizes",
            "context",
            "describe",
            "details",
            "run_tasks",
        ):
            raise InputError(f"the operators' names {list(parts)} clash with each other or with the header's own")
    if name in _RESERVED.split() or name.lower().startswith("tvmops") or _is_declared(name, toolchain):
        raise refuse("name", name, f"one that C, C++ and tvmops do not use, such as 'my_{name}'")


def _is_declared(name: str, toolchain: Toolchain) -> bool:
    headers = "".join(f"#if __has_include(<{name}.h>)\n#include <{name}.h>\n#endif\n" for name in _STANDARD_HEADERS)
    declarations = f"typedef struct {name} {name};\nextern char {name}_create, {name}_destroy;\n"
    with toolchain.workshop({"headers.c": headers, "name.c": headers + declarations}) as shop:
        try:
            shop.compile("name.c")
        except ToolError:
            shop.compile("headers.c")  # raises if the compiler is at fault, not the name
            return True
    return False
