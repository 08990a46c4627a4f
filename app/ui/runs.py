"""Work in a thread, seen as a stream of events. Closing the stream stops the work."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from typing import Any

from stylevar.utils.errors import InputError, collected_notices, first_line, out_of_memory
from stylevar.utils.hub import DownloadError

Event = dict[str, Any]


class Run:
    """One press of Stylize. The work calls `report` often, and that is where it stops."""

    def __init__(self) -> None:
        self.progress: Event = {"stage": "Starting…", "share": None}
        self.stopped = False

    def report(self, stage: str, share: float | None = None) -> None:
        if self.stopped:
            raise CancelledError
        self.progress = {"stage": stage, "share": share}

    @contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        while not lock.acquire(timeout=0.1):
            self.report("Waiting for another picture to finish…")
        try:
            yield
        finally:
            lock.release()

    def events(self, work: Callable[["Run"], Event]) -> Iterator[Event]:
        """Progress ten times a second, and then the work's result or a message."""
        outcome: Future[Event] = Future()
        thread = threading.Thread(
            target=lambda: outcome.set_result(self._outcome(work)), daemon=True
        )
        thread.start()
        try:
            while not wait([outcome], 0.1).done:
                yield self.progress
            yield outcome.result()
        finally:
            self.stopped = True

    def _outcome(self, work: Callable[["Run"], Event]) -> Event:
        try:
            with collected_notices() as notes:
                return work(self) | {"notes": notes}
        except CancelledError:
            return {"error": "Stopped."}
        except DownloadError as error:
            return {
                "error": "This method needs a file that could not be downloaded. Check the "
                "connection and press Stylize again. StyleVAR works without one.",
                "detail": str(error),
            }
        except InputError as error:
            return {"error": str(error)}
        except Exception as error:
            if out_of_memory(error):
                return {
                    "error": "Out of memory. Try a smaller photograph, or close other programs."
                }
            logging.getLogger("stylevar").exception("painting failed")
            return {"error": "Painting failed; the terminal has more.", "detail": first_line(error)}
