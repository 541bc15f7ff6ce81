"""Changing the accounts of a running Mosquitto, through its dynamic-security plugin.

The plugin answers that all is well even if it could not write its file, so a change counts as made
only once that file has been read back.
"""

import json
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from driftbus_coordinator.deploy.accounts_file import DEFAULT_ACCESS, AccountsFile, NotSaved
from driftbus_coordinator.deploy.rights import ADMIN, CONTROL, RESPONSE, Account, Rights
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import DriftbusError
from driftbus_shared.mqtt.one_shot import OneShotConnection, connect_once
from driftbus_shared.topics import Publication

Command = dict[str, Any]

_BATCH = 20
"""The plugin rewrites its whole file after each command, and the broker serves no one meanwhile."""
_HARMLESS = ("Client not found", "Role already exists")


class Administrator:
    """Changes take effect at once."""

    def __init__(self, connection: OneShotConnection, path: Path) -> None:
        self._connection, self._path = connection, path

    async def usernames(self) -> set[str]:
        (answer,) = await self._send([{"command": "listClients"}])
        return set(answer["data"]["clients"])

    async def change(self, accounts: Collection[Account], removed: Collection[str] = ()) -> None:
        """Create or replace these accounts, and delete those. Whoever uses either is cut off."""
        present = await self.usernames()
        gone = present.intersection([*removed, *(account.username for account in accounts)])
        commands = [{"command": "deleteClient", "username": name} for name in sorted(gone)]
        made: set[Rights] = set()
        for account in accounts:
            commands += [{"command": "createRole", **r.role()} for r in set(account.roles) - made]
            commands += [
                {"command": "createClient", "password": account.password, **account.client()}
            ]
            made.update(account.roles)
        for start in range(0, len(commands), _BATCH):
            await self._send(commands[start : start + _BATCH])

    async def confirm(self, accounts: Collection[Account], removed: Collection[str] = ()) -> bool:
        """Raise unless the broker's file agrees. Returns False if this user cannot read it."""
        try:
            if not self._path.parent.is_dir():
                return False
            if self._saved(accounts, removed):
                return True
            # An earlier write may have failed. This changes nothing, and makes it write again.
            defaults = [{"acltype": kind, "allow": yes} for kind, yes in DEFAULT_ACCESS.items()]
            await self._send([{"command": "setDefaultACLAccess", "acls": defaults}])
            if self._saved(accounts, removed):
                return True
        except PermissionError:
            return False
        if not self._path.exists():
            raise DriftbusError(
                f"the broker made the change, but there is no {self._path} to show that it was "
                "saved. In a container, mount the broker's folder there. If the file was deleted, "
                "run `driftbus init`. Then run this again"
            )
        raise NotSaved(self._path)

    def _saved(self, accounts: Collection[Account], removed: Collection[str]) -> bool:
        file = AccountsFile(self._path)
        whole = ADMIN.username in file.clients
        return whole and not file.lacks(accounts) and file.clients.keys().isdisjoint(removed)

    async def _send(self, commands: Sequence[Command]) -> list[dict[str, Any]]:
        request = json.dumps({"commands": commands})
        self._connection.link.publish(Publication(CONTROL, request.encode()))
        if (payload := await self._connection.receive(RESPONSE, 60)) is None:
            raise DriftbusError(
                "the broker's dynamic-security plugin does not answer. "
                "Is Mosquitto running with the configuration from `driftbus init`?"
            )
        answers: list[dict[str, Any]] = json.loads(payload)["responses"]
        for answer in answers:
            if (error := answer.get("error")) and error not in _HARMLESS:
                raise DriftbusError(f"the broker refused {answer.get('command')}: {error}")
        return answers


@asynccontextmanager
async def administer(login: BrokerSettings, path: Path) -> AsyncIterator[Administrator]:
    """`path` is the plugin's file. Raises `LinkProblem` if the broker cannot be reached."""
    async with connect_once(login, ADMIN.username) as connection:
        await connection.subscribe([RESPONSE])
        yield Administrator(connection, path)
