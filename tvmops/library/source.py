"""Generated C. Its text comes from the templates beside this file."""

import functools
import hashlib
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tvmops.backends.manifest import ALIGNMENT
from tvmops.library.plan import CLOCK, COPY, Plan
from tvmops.library.status import constants_header
from tvmops.targets import Target
from tvmops.targets.systems import System
from tvmops.toolchain.compilers import Toolchain, Workshop

C_SOURCES = Path(__file__).parent / "c"


@functools.cache
def _environment() -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"comment": _comment, "braced": _braced, "c_type": c_type, "c_float": "{!r}f".format}
    environment.globals |= {"ALIGNMENT": ALIGNMENT, "CLOCK": CLOCK, "COPY": COPY}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


def c_type(dtype: str) -> str:
    return {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}.get(dtype, f"{dtype}_t")


def _comment(paragraphs: Sequence[str]) -> str:
    # Names from users must not end the comment, or continue its line.
    safe = (re.sub(r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?", "_", paragraph) for paragraph in paragraphs)
    return (
        "/* " + "\n * ".join(line for paragraph in safe for line in textwrap.wrap(paragraph, 114, max_lines=4)) + " */"
    )


def _braced(values: Sequence[object]) -> str:
    return "{" + " \\\n  ".join(textwrap.wrap(", ".join(map(str, values)), 100, break_on_hyphens=False)) + "}"


@dataclass
class Source:
    """One C file in the making, with the data and object files that go with it."""

    includes: Sequence[str]
    _parts: list[str] = field(default_factory=list)
    _data: dict[str, bytes] = field(default_factory=dict)
    _objects: dict[bytes, str] = field(default_factory=dict)

    def add(self, template: str, **values: Any) -> None:
        self._parts.append(render(template, **values))

    def add_plans(self, name: str, plans: Sequence[Plan], public: bool = False) -> None:
        """Defines `name`, the `tvmops_plan` of the first plan. Each falls back on the next, for a lesser CPU."""
        names = [name, *(f"{name}_{index}" for index in range(1, len(plans)))]
        for plan, own, fallback in reversed(list(zip(plans, names, [*names[1:], None], strict=True))):
            for code in plan.objects:
                self._objects.setdefault(code, f"code_{len(self._objects)}.o")
            self.add(
                "plan.c",
                plan=plan,
                name=own,
                fallback=fallback,
                public=public and own == name,
                data=list(map(self._embed, plan.data)),
                **(self._gpu_tables(plan) if plan.target.api else {}),
            )

    def _gpu_tables(self, plan: Plan) -> dict[str, Any]:
        """Of all its shapes together. Each distinct code and buffer has a number."""
        by_shape = [only.launches for (only,) in plan.variants_by_shape]
        launches = [launch for own in by_shape for launch in own]
        codes = {(launch.symbol, launch.code): launch.code for launch in launches if launch.code}
        pointers = dict.fromkeys(pointer for launch in launches for pointer in launch.pointers)
        return {
            "launches": launches,
            "starts": list(itertools.accumulate(map(len, by_shape), initial=0)),
            "codes": {key: self._embed(code) for key, code in codes.items()},
            "code_numbers": dict(zip(codes, itertools.count())),
            "buffers": dict(zip(pointers, itertools.count())),
        }

    def _embed(self, data: bytes) -> str:
        """The symbol of a read-only array. The assembler copies it from a file, far faster than C would parse it."""
        # Named by content, since a compiler cache does not see what .incbin reads.
        symbol = f"tvmops_data_{hashlib.sha256(data).hexdigest()[:32]}"
        self._data[symbol] = data
        return symbol

    @contextmanager
    def compiled(self, toolchain: Toolchain, *flags: str) -> Iterator[tuple[Workshop, list[str]]]:
        """A workshop that holds the object files, and their names."""
        text = render(
            "library.c",
            includes=self.includes,
            data=self._data,
            parts=self._parts,
            format=toolchain.system.object_format,
        )
        files = {f"{symbol}.bin": data for symbol, data in self._data.items()}
        files |= {name: code for code, name in self._objects.items()}
        with runtime_workshop(toolchain, {"library.c": text, **files}) as shop:
            yield shop, [shop.compile("library.c", f"-I{C_SOURCES}", *flags), *self._objects.values()]


def runtime_workshop(toolchain: Toolchain, files: Mapping[str, str | bytes]) -> AbstractContextManager[Workshop]:
    """With the header of constants that the C runtime includes."""
    return toolchain.workshop({"constants.h": constants_header(), **files})


def runtime_includes(target: Target, system: System) -> list[str]:
    """What makes up the whole runtime, on a system and the target's device."""
    return [f"systems/{system.runtime}.c", *(["gpu/runtime.c"] if target.api else [])]
