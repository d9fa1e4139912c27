import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxscope.provenance import running
from onnxscope.runtime import pool

running.RAISE_BUGS = True  # users get a report that owns up to a bug in a rule; tests get the traceback

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _reuse_workers():
    """Starting workers would take most of the time. Tests of their lifetime run in processes of their own."""
    with pool.reusing():
        yield
