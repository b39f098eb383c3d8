"""The `dvpf` program."""

import functools
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from typer import Exit, Option, Typer

from dvpf_cli.audit_commands import audit, compare_audits, demo, sweep
from dvpf_cli.data_commands import dataset, embed
from dvpf_cli.funnel_commands import apply, export, generate, push, search, train

_INTERRUPTED = 130

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"Warning: {message}", file=sys.stderr)


def _import_dvpf() -> None:
    """The libraries create a million objects that live until the end. Searching them for garbage takes seconds."""
    if "dvpf" not in sys.modules:
        gc.disable()
        import dvpf  # noqa: F401

        gc.freeze()
        gc.enable()


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            _import_dvpf()
            from dvpf import DvpfError

            with warnings.catch_warnings():
                warnings.showwarning = _print_warning
                try:
                    command(**options)
                except (DvpfError, OSError, MemoryError) as error:
                    is_ours = isinstance(error, DvpfError)
                    print(
                        f"Error: {error}" if is_ours else f"Error: {error!r}. Check paths, disk space and memory.",
                        file=sys.stderr,
                    )
                    raise Exit(1) from None
        except KeyboardInterrupt as interruption:
            print(f"Interrupted. {interruption}".strip(), file=sys.stderr)
            raise Exit(_INTERRUPTED) from None

    return run


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"dvpf {version('dvpf')}")
        raise Exit


@app.callback()
def _program(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Privacy funnels: keep what is useful in an embedding, hide what is sensitive, and audit what still leaks."""


_COMMANDS: list[Callable[..., None]] = [
    demo,
    dataset,
    embed,
    train,
    apply,
    search,
    audit,
    compare_audits,
    sweep,
    generate,
    export,
    push,
]
for _command in _COMMANDS:
    app.command()(_without_traceback(_command))


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name need not fit the terminal's encoding
    app(args=arguments, prog_name="dvpf")
