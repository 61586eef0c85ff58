import pytest


@pytest.fixture
def signed_in(client, console):
    client.force_login(console.user)
    return client
