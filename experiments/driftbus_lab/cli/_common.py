"""The flags that `demo`, `run` and `replay` share, and single ones for other commands."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import click

from driftbus_shared.errors import UserError, unknown
from driftbus_shared.plugins import Choices

if TYPE_CHECKING:
    from driftbus_shared.spec import FleetSpec


Command: TypeAlias = Callable[..., None]


@dataclasses.dataclass(frozen=True)
class Common:
    """`policy`, `detector` and `hidden` are None where the user left them out."""

    policy: str | None = None
    detector: str | None = None
    hidden: tuple[int, ...] | None = None
    learner: str = "auto"
    transport: Literal["mqtt", "memory"] = "mqtt"
    broker: str | None = None
    seed: int = 0
    out: Path | None = None
    overwrite: bool = False

    def apply(self, spec: "FleetSpec") -> "FleetSpec":
        """For data whose concepts are not known. A scenario's `build` takes the choices itself."""
        from driftbus_lab.choices import ORACLE, choose

        if self.policy == ORACLE:
            raise UserError("the oracle is told the true concepts, which only a scenario has")
        return choose(spec, self.policy, self.detector, self.hidden)


class Parser(click.ParamType):  # type: ignore[type-arg]
    """Only the newest click lets `ParamType` take a type argument."""


class Name(Parser):
    """One of `choices`, or of `extra`."""

    name = "name"

    def __init__(self, choices: Choices, *extra: str) -> None:
        self._what = choices.what
        self.known = [*choices.names(), *extra]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value not in self.known:
            raise unknown(self._what, value, self.known)
        return str(value)


class Layers(Parser):
    name = "sizes"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        sizes = [size.strip() for size in value.split(",")] if value else []
        if not all(size.isdecimal() and int(size) > 0 for size in sizes):
            self.fail(f"expected positive layer sizes, such as 16,16, not {value!r}", param, ctx)
        return tuple(map(int, sizes))


class Share(Parser):
    name = "p"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        share: float = click.FLOAT.convert(value, param, ctx)
        if not 0 <= share <= 1:  # click's FloatRange lets NaN through
            self.fail(f"expected a share from 0 to 1, such as 0.1, not {value}", param, ctx)
        return share


POLICY = Name(Choices("policy", "driftbus_agent.policies", "driftbus.policies"), "oracle")
DETECTOR = Name(
    Choices("detector", "driftbus_agent.policies.retrain.detectors", "driftbus.detectors"), "none"
)
LEARNER = Name(Choices("learner", "driftbus_agent.learning.learners", "driftbus.learners"), "auto")

hidden_option = click.option("--hidden", type=Layers(), help="Hidden layers, such as 16,16.")
learner_option = click.option(
    "--learner",
    type=LEARNER,
    default="auto",
    help=f"{', '.join(LEARNER.known)}. The default, auto, is numba if installed, else numpy.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where to write. Default: a new folder under runs/.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True
)
noise_option = click.option(
    "--noise",
    type=Share(),
    help="The share of wrong labels; in regression, noise as a share of the target's spread.",
)
thesis_option = click.option(
    "--thesis",
    is_flag=True,
    help="Train as the staggered-drift thesis does: unscaled inputs, batch 1, no replay.",
)
window_option = click.option(
    "--window",
    type=click.IntRange(min=1),
    metavar="N",
    help="Count an alarm as a hit only within N samples of its drift.",
)


def transport_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--transport",
        type=click.Choice(["mqtt", "memory"]),
        default=default,
        show_default=True,
        help="A real broker, or a repeatable bus in memory.",
    )


def parts_option(parts: Sequence[str], *on_request: str) -> Callable[[Command], Command]:
    """A benchmark's `--part`. Without the flag, all `parts` run."""
    return click.option(
        "--part",
        "parts",
        multiple=True,
        type=click.Choice([*parts, *on_request]),
        default=parts,
        show_default=True,
        help="Only this part. Repeatable.",
    )


_OPTIONS = [
    click.option(
        "--policy",
        type=POLICY,
        help=f"{', '.join(POLICY.known)} (scenarios only). Default: guarded.",
    ),
    click.option(
        "--detector",
        type=DETECTOR,
        help=f"For retrain, which it implies: {', '.join(DETECTOR.known)}. Default: mddm-g.",
    ),
    hidden_option,
    learner_option,
    transport_option("mqtt"),
    click.option(
        "--broker",
        metavar="URL|FILE",
        help="Use this broker instead of a private one: a URL, or a TOML file with [broker].",
    ),
    seed_option,
    out_option,
    click.option("--overwrite", is_flag=True, help="Replace the run that is in --out."),
]


def common_options(function: Command) -> Command:
    """Add the flags, and pass their values as the one argument `common`."""

    @functools.wraps(function)
    def collect(**values: Any) -> None:
        common = Common(**{f.name: values.pop(f.name) for f in dataclasses.fields(Common)})
        if common.broker and common.transport == "memory":
            raise UserError("--broker needs --transport mqtt")
        if common.detector and common.policy not in (None, "retrain"):
            click.echo(f"note: only retrain uses --detector; {common.policy} does not", err=True)
        function(common=common, **values)

    decorated: Command = collect
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
