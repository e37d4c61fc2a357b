"""A flag for each setting, and help that lists the flags by settings group."""

from dataclasses import Field, fields
from typing import Any

import click

from pygkge.cli.options import Decorator, combine_decorators
from pygkge.config.schema import SETTING_GROUPS, Config


def create_setting_options(*names: str) -> Decorator:
    """Return a decorator with a flag for each setting in ``names``, or for all. Each defaults to ``None``."""
    documented = [setting for setting in fields(Config) if setting.metadata["doc"]]
    return combine_decorators(
        *(_create_flag(setting) for setting in documented if not names or setting.name in names)
    )


def _create_flag(setting: Field[Any]) -> Decorator:
    name, value_type = setting.name.replace("_", "-"), type(setting.default)
    declaration = f"--{name}/--no-{name}" if value_type is bool else f"--{name}"
    metavar = "|".join(setting.metadata["choices"]) or None
    return click.option(
        declaration, type=value_type, default=None, metavar=metavar, help=setting.metadata["doc"]
    )


def pop_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Pop every setting from a command's ``flags``; one that was not given is ``None``."""
    return {setting.name: flags.pop(setting.name, None) for setting in fields(Config)}


class GroupedSettingsCommand(click.Command):
    """A command whose help has a section for each group of settings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {setting.name: group.__doc__ for group in SETTING_GROUPS for setting in fields(group)}
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(titles.get(parameter.name or "") or "Options", []).append(record)
        for title, records in sections.items():
            with formatter.section(title.rstrip(".")):
                formatter.write_dl(records)
