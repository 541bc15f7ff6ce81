"""Names of broker accounts: `<fleet>.<role>` or `<fleet>.<role>.<name>`.

No fleet or device name holds a dot, so no two accounts collide.

The broker allows one connection per account. A device therefore has a second account, its *probe*,
with the same password and rights, which `edge-agent doctor` can use beside a running agent.
Revoking deletes the first and leaves the probe without any rights. MQTT gives one answer for a
wrong password and a deleted account; that the probe still logs in is what tells them apart.

A coordinator has a probe too, with which it can look for a running one without disconnecting it.
"""

from typing import Literal

Role = Literal["coordinator", "watch", "device", "probe", "observer"]


def account(fleet: str, role: Role, name: str | None = None) -> str:
    return f"{fleet}.{role}" if name is None else f"{fleet}.{role}.{name}"


def probe_of(username: str | None) -> str | None:
    """The probe of an enrolled device or a coordinator; None for any other account."""
    match (username or "").split("."):
        case [fleet, "device", name]:
            return account(fleet, "probe", name)
        case [fleet, "coordinator"]:
            return account(fleet, "probe")
    return None
