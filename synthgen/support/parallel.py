"""An ordered, bounded parallel map."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")

_worker_function: Callable[..., Any]


def available_cores() -> int:
    """The cores that this process may use, which under Slurm or taskset are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _start_worker(packed_function: bytes, parent: int) -> None:
    global _worker_function
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    _worker_function = pickle.loads(packed_function)


def _call_kept_function(*arguments: Any) -> Any:
    return _worker_function(*arguments)


class Processes:
    """Workers of one thread each, which are given `function` once and end with their parent."""

    def __init__(self, function: Callable[..., Any], workers: int) -> None:
        import loky
        from loky.backend.reduction import dumps

        # A worker reads its arguments before the next one starts. As bytes, they are unpacked side by side.
        packed_function = bytes(dumps(function))
        # loky neither forks nor re-imports the user's script.
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
        self._pool = loky.ProcessPoolExecutor(
            workers, initializer=_start_worker, initargs=(packed_function, os.getpid()), env=one_thread
        )

    def submit(self, *arguments: Any) -> Future[Any]:
        return self._pool.submit(_call_kept_function, *arguments)

    def shutdown(self) -> None:
        self._pool.shutdown()


def ordered_map(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], workers: int, *, processes: bool = False
) -> Generator[Result, None, None]:
    """Yield `function(*job)` in order. At most two jobs for each worker are under way, which bounds memory."""
    pool = Processes(function, workers) if processes else ThreadPoolExecutor(workers)
    submit = pool.submit if isinstance(pool, Processes) else partial(pool.submit, function)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(submit(*job))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()
