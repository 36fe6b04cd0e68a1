import os
import threading

import pytest

from enforcer.kernel.process import Process


def test_a_pid_without_a_process_counts_as_gone():
    """The kernel answers for a thread's id as it does for a process that is being collected."""
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    try:
        with pytest.raises(ProcessLookupError):
            Process(thread.native_id)
    finally:
        done.set()
    assert Process(os.getpid()).alive()
