"""Where the broker is and how to log in: the `[broker]` table of both configuration files."""

from pydantic import SecretStr

from driftbus_shared.config import ConfigPath, Frozen


class BrokerSettings(Frozen):
    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password: SecretStr | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
