"""The entry point: every failure becomes one message and an exit code."""

import gc
import io
import os
import sys
from collections.abc import Sequence

import click
from libreseg_cli.commands import cli

from libreseg import LibresegError

_INTERRUPTED = 130


def run(arguments: Sequence[str] | None = None) -> int:
    try:
        return cli.main(arguments, "libreseg", standalone_mode=False, windows_expand_args=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        message, code = error.format_message(), error.exit_code
        if message.startswith("Got unexpected extra argument"):
            message += ". Write options as key=value, and quote a glob: source='*.jpg'."
    except click.Abort:
        message, code = "Interrupted.", _INTERRUPTED
    except LibresegError as error:
        message, code = str(error), error.exit_code
    except Exception as error:
        if os.environ.get("LIBRESEG_TRACEBACK"):
            raise
        message, code = f"{type(error).__name__}: {error} (LIBRESEG_TRACEBACK=1 shows where)", LibresegError.exit_code
    click.echo(f"Error: {message}", err=True)
    return code


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # a console that lacks a name's letters must not stop the run
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # importing torch makes a million objects, none of them garbage
    code = run()
    gc.freeze()  # nor need they be searched on the way out
    sys.exit(code)
