"""Lists of operators in TOML or JSON files."""

import difflib
import json
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from tvmops.errors import InputError, unknown
from tvmops.graph.layer import Layer
from tvmops.ops import ImageOperator, operator_from_dict
from tvmops.ops.fields import choice, integer, refuse

SUFFIXES = (".toml", ".json")
MAX_BYTES = 16 << 20
MAX_LAYERS = 10_000
_OPERATORS = ("Conv2d", "ConvTranspose2d", "DepthwiseConv2d", "Im2Col", "GlobalAvgPool")
_OWN_FIELDS = ("name", "repeats", "op")


def read_layers(path: Path) -> list[Layer]:
    layers: dict[str, Layer] = {}
    for index, entry in enumerate(_entries(path)):
        try:
            layer = _layer(entry, f"layer_{index}")
            if layers.setdefault(layer.name, layer) is not layer:
                raise InputError(f"an earlier layer is also named {layer.name!r}")
        except InputError as error:
            name = f" ({entry['name']!r})" if isinstance(entry, dict) and "name" in entry else ""
            raise InputError(f"{path}, entry {index + 1}{name}: {error}") from error
    return list(layers.values())


def _entries(path: Path) -> list[Any]:
    document = _parse(path)
    if isinstance(document, dict):
        if "op" in document:
            return [document]
        for key in document.keys() - {"layer"}:
            raise InputError(f"{path}: {unknown('top-level key', key, ['layer'])}")
        document = document.get("layer")
    entries = [document] if isinstance(document, dict) else document
    if not isinstance(entries, list) or not entries:
        raise InputError(
            f"{path} lists no operators; it needs [[layer]] tables in TOML, or an array of objects in JSON"
        )
    if len(entries) > MAX_LAYERS:
        raise InputError(f"{path} lists {len(entries):,} operators; the limit is {MAX_LAYERS:,}")
    return entries


def _parse(path: Path) -> Any:
    is_toml = path.suffix.lower() == ".toml"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"the limit is {MAX_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_without_duplicates)
    except OSError as error:
        raise InputError(f"cannot read the workload {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as UTF-8 {'TOML' if is_toml else 'JSON'}: {error}") from error


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the field {key!r} is given twice")
    return dict(pairs)


def _layer(entry: Any, default_name: str) -> Layer:
    if not isinstance(entry, dict):
        raise refuse("the entry", entry, "a table of an operator's fields")
    fields = dict(entry)
    for key in fields.keys() - _OWN_FIELDS:
        if difflib.get_close_matches(key.lower(), _OWN_FIELDS, cutoff=0.8):
            raise InputError(f"{unknown('field', key, _OWN_FIELDS)}, and the operator's own")
    name, repeats = fields.pop("name", default_name), integer(1)("repeats", fields.pop("repeats", 1))
    if not isinstance(name, str) or not (name.isprintable() and 0 < len(name) <= 64):
        raise refuse("name", name, "from 1 to 64 printable characters")
    if "op" not in fields:
        raise InputError(f"the field 'op' is missing; it is one of {', '.join(_OPERATORS)}")
    choice(*_OPERATORS)("op", fields["op"])
    op = operator_from_dict(fields)
    assert isinstance(op, ImageOperator)
    return Layer(name, op, repeats)
