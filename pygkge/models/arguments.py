"""Introspection of a model's constructor, whose arguments are its settings."""

import inspect
from typing import Any

from pygkge.config.schema import Config, is_setting_value

SIZE_ARGUMENT_COUNT = 3
"""A constructor starts with ``num_nodes``, ``num_relations`` and ``hidden_channels``."""


def get_arguments(cls: type[Any], user_only: bool = False) -> dict[str, Any]:
    """Return the default of each argument after the sizes, with those that ``**kwargs`` passes to a parent.

    With ``user_only``, the arguments that pygkge's constructors declare are excluded.
    """
    if cls is object or (user_only and cls.__init__.__module__.startswith("pygkge.")):
        return {}
    parameters = inspect.signature(cls.__init__).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = positional[1 + SIZE_ARGUMENT_COUNT :] + [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    has_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters)
    inherited = get_arguments(cls.__mro__[1], user_only) if has_kwargs else {}
    return inherited | {p.name: p.default for p in named}


def get_argument_names(cls: type[Any]) -> set[str]:
    """Return the argument names of :func:`get_arguments`."""
    return set(get_arguments(cls))


def get_own_defaults(cls: type[Any]) -> dict[str, Any]:
    """Return the defaults of a user's constructor that can be settings. They override all presets."""
    defaults = get_arguments(cls, user_only=True).items()
    return {name: value for name, value in defaults if is_setting_value(value) and name != "model"}


def get_config_class(cls: type[Any]) -> type[Config]:
    """Return a ``Config`` class that also has a field for each of :func:`get_own_defaults`."""
    return Config.create_subclass(get_own_defaults(cls))


def get_constructor_settings(model: Any) -> dict[str, Any]:
    """Return the settings that ``model`` was constructed with, as far as they can be known.

    A pygkge model records its arguments. For any other, they are the attributes of the same names.
    """
    values = get_arguments(type(model))
    if (recorded := getattr(model, "constructor_arguments", None)) is None:
        values |= {name: getattr(model, name) for name in values if hasattr(model, name)}
    else:
        names = list(inspect.signature(type(model).__init__).parameters)[1:]
        passed = dict(zip(names, recorded[0], strict=False)) | recorded[1]
        values |= {name: passed[name] for name in values.keys() & passed.keys()}
    schema = get_config_class(type(model))
    return {
        name: value for name, value in values.items() if is_setting_value(value) and hasattr(schema, name)
    }
