"""Values to and from JSON, under keys that are declared and so outlive any rename."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator

T = TypeVar("T")
_keys: dict[type, dict[str, str]] = {}  # by class and attribute


def declare(holder: type, keys: str) -> None:
    """Name the stored key of each of a dataclass's fields: `key`, or `key=attribute`."""
    pairs = (word.partition("=") for word in keys.split())
    _keys[holder] = {attribute or key: key for key, _, attribute in pairs}
    if differing := _keys[holder].keys() ^ {field.name for field in fields(holder)}:
        raise TypeError(f"{holder.__name__} and its stored keys differ in {sorted(differing)}")


class Codec(Generic[T]):
    def __init__(self, holds: type[T]) -> None:
        schema = _with_declared_keys(TypeAdapter(holds).core_schema)
        self._validator, self._serializer = SchemaValidator(schema), SchemaSerializer(schema)

    def encode(self, value: T) -> Any:
        return self._serializer.to_python(value, mode="json", by_alias=True)

    def decode(self, stored: Any) -> T:
        """Return the value that was stored, or raise pydantic's `ValidationError`."""
        value: T = self._validator.validate_python(stored)
        return value


codec_of: Callable[[Any], Codec[Any]] = cache(Codec)


def _with_declared_keys(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_declared_keys, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {name: _with_declared_keys(part) for name, part in schema.items()}
    if schema.get("type") == "dataclass":
        for field in schema["schema"]["fields"]:
            key = _keys[schema["cls"]][field["name"]]
            field.update(validation_alias=key, serialization_alias=key)
    return schema
