"""Flower's side of the benchmark. It runs in Flower's environment, which has no Driftbus.

    flower_peer.py server PORT CLIENTS ROUNDS MASKED | flower_peer.py client PORT MASKED

It has Driftbus's job, through its fastest API. A client checks the model that it gets, scores it on
300 samples, and answers in half precision. The server checks each answer, averages, and syncs the
version to disk. Neither side's training is timed.

If MASKED is 1, a round is Flower's SecAggPlusWorkflow with its secaggplus_mod. Driftbus sums
updates in groups of five, so a device has four partners in masks, and all four must collude with
the coordinator to expose it. So here a client has four neighbours, and it takes four shares to
recover its secrets. Both sum modulo 2^32. SecAgg+ does more: it survives clients that drop out, has
new keys in each round, and shows only the sum of all clients. Its messages travel on the same gRPC
streams as a plain round's, since Flower's SuperLink and SuperNodes would poll with 3 s of sleep.

The server prints a line once its clients are there. For each line that it then reads, it takes a
turn: ROUNDS rounds without a pause, and a line with their seconds.
"""

import json
import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import flwr
import numpy as np

SHARES, THRESHOLD = 5, 4
RANDOM = np.random.default_rng(0)
WEIGHTS, STEP = RANDOM.standard_normal(337).astype(np.float16), RANDOM.normal(0, 0.001, 337)
X, Y = RANDOM.random((300, 2)), RANDOM.random(300) < 0.5


class Client(flwr.client.NumPyClient):  # type: ignore[misc]
    answer_type: Any = np.float16

    def fit(self, parameters: Any, config: Any) -> Any:
        weights = checked(parameters[0])
        units, start = (X - 0.5) / 0.3, 0
        for inputs, outputs in ((2, 16), (16, 16), (16, 1)):
            layer = weights[start : (start := start + (inputs + 1) * outputs)].reshape(-1, outputs)
            units = np.maximum(units @ layer[:-1] + layer[-1], 0)
        loss = float(np.mean((units[:, 0] > 0) != Y))
        return [(weights + STEP).astype(self.answer_type)], len(Y), {"loss": loss}


class MaskedClient(Client):
    """The workflow's messages come and go as a property. Half precision would overflow in the
    quantisation, and save no bytes."""

    answer_type = np.float32

    def __init__(self) -> None:
        from flwr.client.mod import secaggplus_mod

        client = self.to_client()
        self._app = flwr.client.ClientApp(lambda context: client, mods=[secaggplus_mod])
        self._context = new_context()

    def get_properties(self, config: Any) -> Any:
        return packed(self._app(unpacked(config), self._context))


class Streams:
    """The workflow's grid: each message goes straight to its client."""

    def __init__(self, proxies: list[Any]) -> None:
        self._proxies, self._threads = proxies, ThreadPoolExecutor(len(proxies))
        for number, proxy in enumerate(proxies):
            proxy.node_id = number

    def send_and_receive(self, messages: list[Any], timeout: float | None) -> list[Any]:
        return list(self._threads.map(self._exchange, messages))

    def _exchange(self, message: Any) -> Any:
        proxy = self._proxies[message.metadata.dst_node_id]
        answer = proxy.get_properties(flwr.common.GetPropertiesIns(packed(message)), None, None)
        return unpacked(answer.properties)


def packed(message: Any) -> dict[str, bytes]:
    return {"m": flwr.common.serde.message_to_proto(message).SerializeToString()}


def unpacked(properties: dict[str, bytes]) -> Any:
    proto = flwr.proto.message_pb2.Message.FromString(properties["m"])
    return flwr.common.serde.message_from_proto(proto)


def new_context() -> Any:
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    return flwr.app.Context(1, 1, {}, flwr.app.RecordDict(), {})


class Stored(flwr.server.strategy.FedAvg):  # type: ignore[misc]
    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        answers = [checked(*flwr.common.parameters_to_ndarrays(r.parameters)) for _, r in results]
        mean = np.average(answers, 0, [result.num_examples for _, result in results])
        with Path(os.environ["FLWR_HOME"], "versions").open("ab") as file:
            file.write(mean.tobytes())
            file.flush()
            os.fsync(file.fileno())
        return flwr.common.ndarrays_to_parameters([mean.astype(np.float16)]), {}


def checked(weights: Any) -> Any:
    if weights.shape != WEIGHTS.shape or not np.isfinite(weights).all():
        sys.exit("unusable weights")
    return weights.astype(np.float32)


class Timed(flwr.server.Server):  # type: ignore[misc]
    """The first round waits for the clients, and does not count."""

    def __init__(self, clients: int, rounds: int) -> None:
        strategy = Stored(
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
        result = self.run_round(server_round)
        self._seconds.append(time.monotonic() - start)
        if (server_round - 1) % self._rounds == 0:
            print(json.dumps(self._seconds), flush=True)
            self._seconds.clear()
            if not sys.stdin.readline():
                sys.exit()
        return result

    def run_round(self, number: int) -> Any:
        result = super().fit_round(number, None)
        if len(result[2][0]) != self._clients:
            sys.exit("a client did not answer")
        return result


class MaskedTimed(Timed):
    def run_round(self, number: int) -> Any:
        from flwr.compat.common import recorddict_compat as records
        from flwr.server.workflow import SecAggPlusWorkflow, constant

        clients = self.client_manager()
        if number == 1:
            clients.wait_for(self._clients)
            self._grid = Streams(list(clients.all().values()))
        context = flwr.server.LegacyContext(new_context(), None, self.strategy, clients)
        state, key = context.state, constant.MAIN_PARAMS_RECORD
        state[constant.MAIN_CONFIGS_RECORD] = flwr.app.ConfigRecord({"current_round": number})
        state[key] = records.parameters_to_arrayrecord(self.parameters, keep_input=True)
        SecAggPlusWorkflow(SHARES, THRESHOLD)(self._grid, context)
        after = records.arrayrecord_to_parameters(state[key], keep_input=True)
        old, new = (
            checked(*flwr.common.parameters_to_ndarrays(p)) for p in (self.parameters, after)
        )
        if np.array_equal(new, old) or not np.allclose(new, old + STEP, rtol=0.001, atol=0.0001):
            sys.exit("the sum is wrong")
        return after, {}, ([], [])


def main(role: str, port: str, *counts: str) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    address, (*sizes, masked) = f"127.0.0.1:{port}", map(int, counts)
    if role == "client":
        client = (MaskedClient if masked else Client)().to_client()
        flwr.client.start_client(server_address=address, client=client, insecure=True)
    else:
        config = flwr.server.ServerConfig(num_rounds=sys.maxsize)
        server = (MaskedTimed if masked else Timed)(*sizes)
        flwr.server.start_server(server_address=address, server=server, config=config)


if __name__ == "__main__":
    main(*sys.argv[1:])
