"""`--privacy`, which `run`, `demo` and `replay` share."""

import pytest

from driftbus_lab.cli._common import Common
from driftbus_shared.errors import UserError
from tests.protocol.kit import make_spec


def test_it_sets_a_key_of_the_spec():
    assert Common(privacy=("mask_weights=true",)).apply(make_spec()).privacy.mask_weights


@pytest.mark.parametrize(("text", "said"), [("mask_weights", "KEY=VALUE"), ("mask=true", "mask")])
def test_a_mistake_is_named(text, said):
    with pytest.raises(UserError, match=f"--privacy.*{said}"):
        Common(privacy=(text,)).apply(make_spec())
