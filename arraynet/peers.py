"""How a formula reaches the rows of its batch that other processes hold."""

from arraynet.arrays import Arrays, Namespace
from arraynet.random import Stream


class Peers:
    """The processes that share a batch. This base class is one process with all of it."""

    def rows(self, own: int) -> int:
        """The size of the whole batch, of which this process holds `own` rows."""
        return own

    def sum(self, arrays: Arrays, xp: Namespace) -> Arrays:
        """Each array summed over the processes, in one message. All must make the same calls."""
        return arrays

    def own_stream(self, random: Stream) -> Stream:
        """A stream that no other process draws from."""
        return random


ALONE = Peers()
