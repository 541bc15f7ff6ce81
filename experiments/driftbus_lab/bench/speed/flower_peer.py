"""Flower's side of the benchmark. It runs in Flower's environment, which has no Driftbus.

    flower_peer.py server PORT CLIENTS ROUNDS | flower_peer.py client PORT

Flower gets every advantage: its fastest API, one flat array, clients that answer at once, no
evaluation, no logging and nothing stored. The server prints a line once its clients are there. For
each line that it then reads, it takes a turn: ROUNDS rounds without a pause, and a line with their
seconds.
"""

import json
import logging
import sys
import time
from typing import Any

import flwr
import numpy as np

WEIGHTS = np.random.default_rng(0).standard_normal(337).astype(np.float32)


class Client(flwr.client.NumPyClient):  # type: ignore[misc]
    def fit(self, parameters: Any, config: Any) -> Any:
        return parameters, 300, {}


class Timed(flwr.server.Server):  # type: ignore[misc]
    """The first round waits for the clients, and does not count."""

    def __init__(self, clients: int, rounds: int) -> None:
        strategy = flwr.server.strategy.FedAvg(
            fraction_evaluate=0.0,
            min_fit_clients=clients,
            min_available_clients=clients,
            initial_parameters=flwr.common.ndarrays_to_parameters([WEIGHTS]),
        )
        super().__init__(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
        self._clients, self._rounds = clients, rounds
        self._seconds: list[float] = []

    def fit_round(self, server_round: int, timeout: float | None) -> Any:
        start = time.monotonic()
        result = super().fit_round(server_round, timeout)
        self._seconds.append(time.monotonic() - start)
        if len(result[2][0]) != self._clients:
            sys.exit("a client did not answer")
        if (server_round - 1) % self._rounds == 0:
            print(json.dumps(self._seconds), flush=True)
            self._seconds.clear()
            if not sys.stdin.readline():
                sys.exit()
        return result


def main(role: str, port: str, *counts: str) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    address = f"127.0.0.1:{port}"
    if role == "client":
        flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)
    else:
        clients, rounds = map(int, counts)
        config = flwr.server.ServerConfig(num_rounds=sys.maxsize)
        server = Timed(clients, rounds)
        flwr.server.start_server(server_address=address, server=server, config=config)


if __name__ == "__main__":
    main(*sys.argv[1:])
