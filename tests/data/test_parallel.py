import os
import time
from functools import partial
from pathlib import Path

from synthgen.support.parallel import ordered_map


def meet(folder):
    """Whether another process comes here while this one waits."""
    Path(folder, str(os.getpid())).touch()
    deadline = time.monotonic() + 60
    while len(list(Path(folder).iterdir())) < 2:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


class MeetsWhenUnpacked:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return meet, (self.folder,)


def test_workers_unpack_a_large_job_side_by_side(tmp_path):
    def first(met, _):
        return met

    (folder := tmp_path / "meeting").mkdir()
    more_than_a_pipe_holds = bytes(2**21)
    job = partial(first, MeetsWhenUnpacked(folder), more_than_a_pipe_holds)
    assert list(ordered_map(job, [()] * 4, 2, processes=True)) == [True] * 4
