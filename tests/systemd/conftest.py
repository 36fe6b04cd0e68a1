from tests.guest.fixtures import *  # noqa: F403
