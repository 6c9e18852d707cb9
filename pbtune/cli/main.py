"""The entry point: the commands, and the exit status of each kind of failure."""

import io
import os
import sys
import warnings
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from pbtune import __version__
from pbtune.cli import calculators, certificates, export, studies
from pbtune.common.credentials import has_secrets
from pbtune.common.spelling import one_line, printable
from pbtune.common.usercode import where_in_user_code
from pbtune.errors import InputError, PbtuneError


class _Command(TyperCommand):
    """A command that refuses an option which is given twice, where the last value would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count == 1 or not isinstance(option, TyperOption) or option.multiple or ctx.resilient_parsing:
                continue
            if option.secondary_opts or not option.is_flag:
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given {count} times, but takes one value; keep one")
        return super().parse_args(ctx, args)


app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    studies.init,
    studies.check,
    studies.run,
    studies.resume,
    studies.list_studies,
    studies.unseal,
    studies.status,
    studies.logs,
    studies.report,
    export.export,
    studies.ui,
    studies.sync,
    studies.delete,
    certificates.certify,
    certificates.verify,
    certificates.predict,
    certificates.register,
    calculators.bound,
    calculators.tail,
    studies.schema,
):
    app.command("list" if command is studies.list_studies else None, cls=_Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pbtune {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Hyperparameter studies that end in a neural network with a risk certificate.

    Exit status: 0 done, 2 bad input, 130 interrupted, 1 anything else.
    """


def main() -> None:
    _hide_credentials()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no failure
    warnings.formatwarning = lambda message, *_, **__: _marked("Warning: ", message) + "\n"
    try:
        app(prog_name="pbtune")
    except (PbtuneError, OSError) as error:
        message = _marked("error: ", f"{error}{where_in_user_code(error)}")
        print(message, *map(one_line, getattr(error, "__notes__", [])), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _marked(lead: str, message: object) -> str:
    """Put `lead` before a message, and mark its further lines as its own, since it may hold any file's name."""
    return lead + printable(str(message)).replace("\n", "\n  | ")


def _hide_credentials() -> None:
    """Restart with a tracking URI's password moved to the environment, since Ray stores its driver's command line."""
    arguments = sys.orig_argv
    if sum(each.partition("=")[0] == "--tracking-uri" for each in arguments) > 1:
        return  # the command refuses them, and starts nothing
    for position, argument in enumerate(arguments):
        flag, equals, uri = argument.partition("=")
        uri = uri if equals else "".join(arguments[position + 1 : position + 2])
        if flag == "--tracking-uri" and has_secrets(uri):
            rest = arguments[1:position] + arguments[position + (1 if equals else 2) :]
            os.execve(sys.executable, [sys.executable, *rest], os.environ | {"MLFLOW_TRACKING_URI": uri})
