"""`key=value` arguments on top of click, and the options that commands share."""

import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click

from libreseg import advice_for

_KEY = re.compile(r"(?:--)?([A-Za-z][\w-]*)(?==)|--([\w-]+)\Z")


def _as_long_option(word: str) -> str:
    """`save-json=1` as `--save_json=1`. Any other word stays as it is."""
    match = _KEY.match(word)
    if not match:
        return word
    return "--" + (match[1] or match[2]).replace("-", "_").lower() + word[match.end() :]


class Command(click.Command):
    """Takes `key=value` as well as `--key value`, with hyphens or underscores in the key."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: param for param in self.get_params(ctx) for name in param.opts}
        spelled: list[str] = []
        for word in args:
            previous = options.get(spelled[-1]) if spelled else None
            is_value = previous is not None and previous.type.name not in ("boolean", "switch")
            spelled.append(word if is_value else _as_long_option(word))
        try:
            return super().parse_args(ctx, spelled)
        except click.NoSuchOption as error:
            if advice := advice_for(error.option_name.lstrip("-")):
                raise click.UsageError(f"No such option: {error.option_name}.{advice}") from error
            raise

    def invoke(self, ctx: click.Context) -> Any:
        """Only `output` reaches stdout. What libraries print, as Ray does, goes to stderr."""
        ctx.obj = sys.stdout
        if ctx.params.pop("quiet", None):
            ctx.params["verbose"] = False
        with redirect_stdout(sys.stderr):
            return super().invoke(ctx)


def output(text: str) -> None:
    """On a terminal, it first wipes the line that a progress bar may be on."""
    stdout = click.get_current_context().obj
    on_terminal = all(stream is not None and stream.isatty() for stream in (stdout, sys.stderr))
    if stdout is not None:
        click.echo(f"\r\x1b[K{text}" if on_terminal else text, stdout)


class Items(click.ParamType):
    """`a,b`, `[a, b]` or one item, as a list."""

    name = "list"

    def __init__(self, kind: click.ParamType = click.STRING) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        inner = value.strip()[1:-1] if re.fullmatch(r"\[.*\]|\(.*\)", value.strip()) else value
        items = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))\s*,?""", inner)
        return [self._kind.convert(text, param, ctx) for item in items if (text := "".join(item).strip())]


class Pairs(click.ParamType):
    """`1:0,2:1` or `{1: 0, 2: 1}`, as a dict of integers."""

    name = "pairs"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> dict[int, int]:
        pairs = (pair.partition(":") for pair in value.strip("{} ").split(","))
        return {click.INT.convert(key, param, ctx): click.INT.convert(to, param, ctx) for key, _, to in pairs}


class Switch(click.ParamType):
    """True, false, or an address."""

    name = "switch"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return {"true": True, "false": False}.get(str(value).lower(), value)


def option(name: str, kind: Any, help: str, **settings: Any) -> Callable[[Any], Any]:
    """Options that are left out are None, so that the library's own defaults apply."""
    if kind is bool or isinstance(kind, Switch):
        settings |= {"is_flag": False, "flag_value": "true"}
    return click.option(f"--{name}", type=kind, help=help, **settings)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def model_options(sized: bool = True, **model_settings: Any) -> Callable[[Any], Any]:
    return together(
        option("model", str, "A catalogue name, a file or folder, or a Hub id.", show_default=True, **model_settings),
        option("task", str, "panoptic, semantic or instance, where the name does not say."),
        option("device", str, "auto, cpu, mps, cuda or a GPU's number."),
        option("precision", str, "auto, fp32, bf16 or fp16."),
        option("names", Items(), "Class names, for a file that has none or for a prompted model."),
        option("things", Items(), "The countable classes, for a file that does not say."),
        *[option("imgsz", int, "The network's input size, a multiple of 16.")] * sized,
    )


JSON = option("json", bool, "Print only JSON on stdout.")
VERBOSE = together(
    option("verbose", bool, "Progress on stderr (default true)."),
    option("quiet", bool, "The same as verbose=False."),
)
DATA = option("data", str, "A dataset's folder or YAML file, or 'shapes'.", required=True)
PER_CLASS = option("per_class", bool, "Print a row for each class too.")
INFERENCE = together(
    option("conf", float, "The least confidence (predict's defaults: panoptic 0.8, instance 0.25)."),
    option("max_det", int, "Instance: the most objects in an image (default 100)."),
    option("iou", float, "Instance: drop boxes that overlap a likelier one of their class by more."),
    option("augment", bool, "Average with the mirrored image."),
    option("batch", int, "Network inputs in a pass."),
    option("tile", bool, "Tile large images, or fit them whole (default: the model decides)."),
    option("compile", bool, "Use torch.compile (EoMT on CUDA)."),
    option("save_json", bool, "Write COCO panoptic files, or a COCO results file."),
    option("ray", Switch(), "Run on Ray: true, or a cluster's address."),
)
FOLDER = together(
    option("project", str, "The folder of all runs (default runs)."),
    option("name", str, "This run's folder in it."),
    option("exist_ok", bool, "Write into that folder even if it exists."),
)
