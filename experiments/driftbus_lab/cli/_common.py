"""The flags that `demo`, `run` and `replay` share, and single ones for other commands."""

import dataclasses
import functools
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import click

from driftbus_shared.errors import UserError, unknown
from driftbus_shared.plugins import Choices

if TYPE_CHECKING:
    from driftbus_shared.spec import FleetSpec, PrivacySpec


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
    privacy: tuple[str, ...] = ()

    def privacy_over(self, table: "PrivacySpec") -> "PrivacySpec":
        """`table`, with the keys that `--privacy` sets."""
        from driftbus_shared.config import parse

        given: dict[str, Any] = {}
        for setting in self.privacy:
            try:
                given |= tomllib.loads(setting)
            except tomllib.TOMLDecodeError:
                example = "KEY=VALUE, such as mask_weights=true"
                raise UserError(f"--privacy: expected {example}, not {setting!r}") from None
        return parse(table.model_dump() | given, type(table), "--privacy")

    def apply(self, spec: "FleetSpec") -> "FleetSpec":
        """For data whose concepts are not known. A scenario's `build` takes the choices itself."""
        from driftbus_lab.choices import ORACLE, choose

        if self.policy == ORACLE:
            raise UserError("the oracle is told the true concepts, which only a scenario has")
        spec = spec.model_copy(update={"privacy": self.privacy_over(spec.privacy)})
        return choose(spec, self.policy, self.detector, self.hidden)


def one_of(what: str, known: Sequence[str]) -> Callable[[str], str]:
    """Unlike `click.Choice`, it suggests the nearest name."""

    def name(value: str) -> str:
        if value not in known:
            raise unknown(what, value, known)
        return value

    return name


def sizes(value: str) -> tuple[int, ...]:
    parts = [part.strip() for part in value.split(",")] if value else []
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter(f"expected positive layer sizes, such as 16,16, not {value!r}")
    return tuple(map(int, parts))


def share(value: str) -> float:
    number: float = click.FLOAT(value)
    if not 0 <= number <= 1:  # click's FloatRange lets NaN through
        raise click.BadParameter(f"expected a share from 0 to 1, such as 0.1, not {value}")
    return number


POLICIES = [*Choices("policy", "driftbus_agent.policies", "driftbus.policies").names(), "oracle"]
DETECTORS = [
    *Choices("detector", "driftbus_agent.policies.retrain.detectors", "driftbus.detectors").names(),
    "none",
]
LEARNERS = [
    *Choices("learner", "driftbus_agent.learning.learners", "driftbus.learners").names(),
    "auto",
]

policy_option = click.option(
    "--policy",
    type=one_of("policy", POLICIES),
    help=f"{', '.join(POLICIES)} (scenarios only). Default: guarded.",
)
detector_option = click.option(
    "--detector",
    type=one_of("detector", DETECTORS),
    help=f"For retrain, which it implies: {', '.join(DETECTORS)}. Default: mddm-g.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the results that are in --out."
)
hidden_option = click.option("--hidden", type=sizes, help="Hidden layers, such as 16,16.")
learner_option = click.option(
    "--learner",
    type=one_of("learner", LEARNERS),
    default="auto",
    help=f"{', '.join(LEARNERS)}. The default, auto, is numba if installed, else numpy.",
)
privacy_option = click.option(
    "--privacy",
    multiple=True,
    metavar="KEY=VALUE",
    help="A key of the table [privacy], such as mask_weights=true. Repeatable.",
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
    type=share,
    metavar="P",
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


def transport_option(default: str | None, shown: str | bool = True) -> Callable[[Command], Command]:
    return click.option(
        "--transport",
        type=click.Choice(["mqtt", "memory"]),
        default=default,
        show_default=shown,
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
    policy_option,
    detector_option,
    hidden_option,
    learner_option,
    privacy_option,
    click.option(
        "--broker",
        metavar="URL|FILE",
        help="Use this broker instead of a private one: a URL, or a TOML file with [broker].",
    ),
    seed_option,
    out_option,
    overwrite_option,
]


def common_options(function: Command, transport: str = "mqtt") -> Command:
    """Add the flags, and pass their values as the one argument `common`.

    `transport` is the default where no broker is named.
    """

    @functools.wraps(function)
    def collect(**values: Any) -> None:
        values["transport"] = values["transport"] or ("mqtt" if values["broker"] else transport)
        common = Common(**{f.name: values.pop(f.name) for f in dataclasses.fields(Common)})
        if common.broker and common.transport == "memory":
            raise UserError("--broker needs --transport mqtt")
        if common.detector and common.policy not in (None, "retrain"):
            click.echo(f"note: only retrain uses --detector; {common.policy} does not", err=True)
        function(common=common, **values)

    decorated: Command = collect
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return transport_option(None, transport)(decorated)
