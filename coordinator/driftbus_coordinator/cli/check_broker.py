from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option, legal_name


@click.command("check-broker")
@config_option
@click.option(
    "--rules",
    type=click.Choice(["table", "mosquitto"]),
    is_flag=False,
    flag_value="table",
    help="Only print the access rules to set up there: to read, or as Mosquitto's acl_file.",
)
@click.option(
    "--device",
    "devices",
    multiple=True,
    callback=legal_name,
    metavar="NAME",
    help="A device for --rules.",
)
def command(config_path: Path, rules: str | None, devices: tuple[str, ...]) -> None:
    """Check that the broker offers what Driftbus needs, and name what it lacks.

    It logs in as the coordinator, at each address. Exits 2 if a check fails.
    """
    import asyncio

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.deploy import access_rules
    from driftbus_coordinator.deploy.broker_check import BrokerCheck
    from driftbus_shared.checklist import Checklist

    if devices and not rules:
        raise click.UsageError("--device needs --rules")
    config = load_config(config_path)
    if rules:
        click.echo("\n".join(access_rules.rules(config, devices or ["NAME"], rules)).lstrip())
        return
    checklist = Checklist()
    check = BrokerCheck(config.spec, config.broker, config.coordinator.max_devices, checklist)
    asyncio.run(check.run())
    checklist.conclude()
