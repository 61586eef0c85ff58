"""The run's clock. Work is tied to the blows and not to seconds, so it is in flight however slow the machine is."""

import fcntl
import threading


class Gates:
    """Gate n opens with blow n. A job waits at one by a file lock, which costs nothing and ends with this process."""

    def __init__(self, folder, last):
        self.folder, self.last = folder, last
        folder.mkdir()
        self._locks = [(folder / str(number)).open("w") for number in range(last + 1)]
        self._near = [threading.Event() for _ in self._locks]
        for lock in self._locks:
            fcntl.flock(lock, fcntl.LOCK_EX)

    def command(self, number):
        """Returns once that gate is open."""
        return f"flock --shared {self.folder}/{min(number, self.last)} true"

    def announce(self, number):
        self._near[number].set()

    def wait_until_near(self, number):
        """For a client, whose call should be under way when the blow falls."""
        self._near[number].wait()

    def open(self, number):
        self._locks[number].close()

    def close(self):
        for number in range(self.last + 1):
            self.announce(number)
            self.open(number)
