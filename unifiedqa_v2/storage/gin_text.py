"""Reads the values in a stored gin file, without touching gin's global settings."""

from typing import Any, NamedTuple

from gin import config_parser


class _Macro(NamedTuple):
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> None:
        """A function of the user's, which is neither imported nor called."""

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def read_bindings(text: str) -> dict[str, Any]:
    """With macros resolved. Empty if the text cannot be parsed."""

    def resolve(value: Any) -> Any:
        if isinstance(value, _Macro):
            return resolve(bindings.get(value.name))
        return [*map(resolve, value)] if isinstance(value, (list, tuple)) else value

    try:
        bindings = {
            ".".join(filter(None, (statement.selector, statement.arg_name))): statement.value
            for statement in config_parser.ConfigParser(text, _Delegate())
            if isinstance(statement, config_parser.BindingStatement)
        }
        return {name: resolve(value) for name, value in bindings.items()}
    # The tokeniser and the parser raise many kinds of error.
    except Exception:
        return {}
