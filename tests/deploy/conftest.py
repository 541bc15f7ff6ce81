import pytest

from driftbus_coordinator.deploy.broker_files import find_plugin
from driftbus_shared.errors import UserError
from tests.deploy.servers import Server, open_folder


@pytest.fixture(scope="session")
def plugin(mosquitto_program):
    try:
        return find_plugin()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture
def folder():
    with open_folder() as path:
        yield path


@pytest.fixture
def server(plugin, folder):
    with Server(folder) as running:
        yield running
