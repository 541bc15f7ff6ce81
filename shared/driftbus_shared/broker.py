"""Where the broker is and how to log in: the `[broker]` table of both configuration files."""

import ssl
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator, model_validator

from driftbus_shared.config import ConfigPath, Frozen
from driftbus_shared.errors import UserError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def parse_url(url: str) -> Address:
    """Raises ValueError, whose message leaves out the URL: it may hold a password."""
    expected = "expected mqtt://HOST[:PORT] or mqtts://HOST[:PORT]"
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError(f"{expected}, with a valid host and a port from 1 to 65535") from None
    if "@" in parts.netloc:
        raise ValueError("a login does not go in the URL; use username and password_file")
    extra = parts.path.strip("/") or parts.query or parts.fragment
    if parts.scheme not in _PORTS or host.split() != [host] or port == 0 or extra:
        raise ValueError(expected)
    return Address(host, port or _PORTS[parts.scheme], parts.scheme == "mqtts")


class BrokerSettings(Frozen):
    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password: SecretStr | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parse_url(url)
        return url

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.password is not None and self.password_file:
            raise ValueError("give password or password_file, not both")
        if (self.password is not None or self.password_file) and not self.username:
            raise ValueError("a password needs a username")
        if self.ca_file and not self.address.tls:
            raise ValueError("ca_file is set, but mqtt:// is not encrypted; use mqtts://")
        return self

    @property
    def address(self) -> Address:
        return parse_url(self.url)

    def secret(self) -> str | None:
        """The password. Its file is read on every call, so a new one needs no restart."""
        if self.password_file is None:
            return None if self.password is None else self.password.get_secret_value()
        try:
            return self.password_file.read_text(encoding="utf-8").rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise UserError(f"cannot read password_file {self.password_file}: {reason}") from None

    def tls_context(self) -> ssl.SSLContext | None:
        """Trusts `ca_file` alone, or without one the system's authorities. None for mqtt://."""
        if not self.address.tls:
            return None
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError:
            raise UserError(f"ca_file {self.ca_file} is not a PEM certificate") from None
        except OSError as error:
            raise UserError(f"cannot read ca_file {self.ca_file}: {error.strerror}") from None
