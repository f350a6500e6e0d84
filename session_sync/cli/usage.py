"""Explains a wrong command line in the reader's language. Typer's own explanations are only in English."""

from difflib import get_close_matches
from enum import EnumType
from typing import Any, Literal, get_args, get_origin

from typer._click.exceptions import (
    BadOptionUsage,
    BadParameter,
    MissingParameter,
    NoArgsIsHelpError,
    NoSuchOption,
    UsageError,
)

from session_sync.cli.help import usage_line
from session_sync.cli.questions import say
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.text.formatting import comma_separated


class _WordedUsageError(UsageError):
    """A usage error that typer would report with a finished sentence, and that we therefore detect ourselves."""

    def __init__(self, text: Text, ctx: Any) -> None:
        super().__init__(str(text), ctx)
        self.text = text


def install_usage_checks(command: Any) -> None:
    """Make a click command and its subcommands report unknown subcommands and extra arguments in our own words."""
    parse_args = command.parse_args

    def parse_and_check(ctx: Any, args: list[str]) -> Any:
        ctx.allow_extra_args = True
        try:
            left_over = parse_args(ctx, args)
        except UsageError as error:
            # Typer's parser raises some errors without saying which command they belong to.
            error.ctx = error.ctx or ctx
            raise
        # Parsing is resilient while the shell completes a word, and then nothing is an error.
        if not ctx.resilient_parsing:
            _check_left_over(command, ctx, left_over)
        return left_over

    command.parse_args = parse_and_check
    for subcommand in getattr(command, "commands", {}).values():
        install_usage_checks(subcommand)


def _check_left_over(command: Any, ctx: Any, left_over: list[str]) -> None:
    """Raise a usage error if a group's subcommand is missing or unknown, or if a command has got extra arguments."""
    if not hasattr(command, "commands"):
        if left_over:
            extra = tr("There are too many arguments: {arguments}", arguments=" ".join(left_over))
            raise _WordedUsageError(extra, ctx)
        return
    # Typer keeps the name of a group's subcommand apart from the arguments that follow it.
    if not ctx._protected_args:
        raise _WordedUsageError(tr("A command is missing."), ctx)
    if (name := ctx._protected_args[0]) not in command.commands:
        unknown = tr("There is no command {name}.", name=name)
        raise _WordedUsageError(sentences(unknown, _suggestion(get_close_matches(name, command.commands))), ctx)


def print_usage_error(error: UsageError) -> None:
    """Print the command's usage line, what is wrong, and how to get help, on standard error."""
    if isinstance(error, NoArgsIsHelpError):
        say(error.message)  # The message is the command's help.
        return
    assert error.ctx
    say(usage_line(error.ctx))
    say(_describe(error))
    subcommands = error.ctx.command_path.split()[1:]
    say(tr("For help, run: {command}", command=own_command(*subcommands, "--help")))


def _describe(error: UsageError) -> Text:
    """Say what is wrong with the command line."""
    match error:
        case _WordedUsageError():
            return error.text
        case NoSuchOption():
            unknown = tr("There is no option {option}.", option=error.option_name)
            return sentences(unknown, _suggestion(sorted(error.possibilities or [])))
        case MissingParameter() if error.param:
            return tr("{parameter} is missing.", parameter=_name_of(error.param))
        case BadParameter() if error.param:
            return _describe_bad_value(error.param)
        case BadOptionUsage() if _is_flag(error):
            return tr("The option {option} takes no value.", option=error.option_name)
        case BadOptionUsage():
            return tr("The option {option} needs a value.", option=error.option_name)
    return error.format_message()


def _describe_bad_value(parameter: Any) -> Text:
    """Say which values a parameter takes."""
    name = _name_of(parameter)
    declared = parameter.type_descriptor.parameter_info
    if declared.exists and declared.dir_okay:
        return tr("{parameter} must be a folder that exists and can be read.", parameter=name)
    if declared.exists:
        return tr("{parameter} must be a file that exists and can be read.", parameter=name)
    if declared.min is not None and declared.max is not None:
        return tr(
            "{parameter} must be a whole number from {lowest} to {highest}.",
            parameter=name,
            lowest=declared.min,
            highest=declared.max,
        )
    if declared.min is not None:
        return tr("{parameter} must be a whole number, and at least {lowest}.", parameter=name, lowest=declared.min)
    if choices := _choices_of(parameter.type_descriptor.annotation):
        return tr("{parameter} must be one of: {choices}.", parameter=name, choices=comma_separated(choices))
    return tr("The value of {parameter} is not valid.", parameter=name)


def _choices_of(annotation: Any) -> list[str]:
    """Return the values of a parameter whose type is an enum or a `Literal`, or [] for any other type."""
    if isinstance(annotation, EnumType):
        return list(map(str, annotation.__members__.values()))
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


def _suggestion(names: list[str]) -> Text:
    return tr("Did you mean {names}?", names=comma_separated(names)) if names else ""


def _name_of(parameter: Any) -> str:
    """Return an argument's name as the help shows it, or an option's longest name."""
    if parameter.param_type_name == "argument":
        return str(parameter.metavar).strip("[].")
    return str(max(parameter.opts, key=len))


def _is_flag(error: BadOptionUsage) -> bool:
    assert error.ctx
    return any(
        getattr(parameter, "is_flag", False) and error.option_name in [*parameter.opts, *parameter.secondary_opts]
        for parameter in error.ctx.command.get_params(error.ctx)
    )
