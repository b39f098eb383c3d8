"""The `dvpf` program."""

import atexit
import functools
import gc
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from typer import Exit, Option, Typer

import dvpf_cli
from dvpf_cli import commands, gallery_commands
from dvpf_cli.terminal import show_warning

_INTERRUPTED = 130

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _our_errors() -> tuple[type[Exception], ...]:
    """Return the error types of our packages that are imported, since no other can have raised one."""
    names = {"dvpf": "DvpfError", "dvpf_gallery": "GalleryError"}
    return tuple(getattr(sys.modules[package], name) for package, name in names.items() if package in sys.modules)


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = show_warning
                command(**options)
        except KeyboardInterrupt as interruption:
            print(f"Interrupted. {interruption}".strip(), file=sys.stderr)
            raise Exit(_INTERRUPTED) from None
        except BrokenPipeError:
            raise  # as in `dvpf gallery list | head`; Typer ends quietly
        except (OSError, MemoryError) as error:
            print(f"Error: {error!r}. Check paths, disk space and memory.", file=sys.stderr)
            raise Exit(1) from None
        except _our_errors() as error:
            print(f"Error: {error}", file=sys.stderr)
            raise Exit(1) from None

    return run


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from dvpf_gallery import __version__

        print(f"dvpf {__version__}")
        raise Exit


@app.callback()
def _program(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Privacy funnels: keep what is useful in an embedding, hide what is sensitive, and audit what still leaks."""


for _command in commands.COMMANDS:
    app.command()(_without_traceback(_command))

_gallery = Typer(no_args_is_help=True, rich_markup_mode=None, help="Enrol, verify, identify and delete people.")
for _subcommand in gallery_commands.COMMANDS:
    _gallery.command(_subcommand.__name__.removesuffix("_"))(_without_traceback(_subcommand))
app.add_typer(_gallery, name="gallery")


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name need not fit the terminal's encoding
    dvpf_cli.is_running = True
    # The libraries make a million objects that last. Searching them all for cycles, also at the exit, takes seconds.
    gc.set_threshold(700, 10, 1000)
    atexit.register(gc.freeze)
    app(args=arguments, prog_name="dvpf")
