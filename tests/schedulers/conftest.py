import tests.schedulers.ray_cluster  # noqa: F401
from tests.guest.fixtures import *  # noqa: F403
