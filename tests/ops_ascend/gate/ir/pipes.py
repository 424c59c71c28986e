"""The order that flags give to the work of a core's pipes, and the races that they leave in the Unified Buffer.

The scalar unit S issues every instruction. The vector unit V, the fetches MTE2 and the stores MTE3 each run theirs in
order, but at their own pace, unless one waits for a flag that another sets. Two pipes race if they touch the same
32-byte block, one of them writes, and no chain of flags puts one after the other.

A library call counts as one instruction of one pipe. What it does inside is not seen.
"""

import collections

from tests.ops_ascend.gate.ir.memory import Fault

PIPES = ("S", "V", "MTE2", "MTE3")
QUEUED = PIPES[1:]  # the scalar unit's own accesses are done before it issues anything more


class Pipes:
    """Vector clocks whose tick is a *phase*: a pipe's accesses between two flags that it sets.

    Sets of blocks are integers, with a bit for each block.
    """

    def __init__(self):
        self.current = "S"  # the pipe whose instruction is being executed
        self.instruction = "a scalar access"
        self.phases = {pipe: [[0, 0]] for pipe in QUEUED}  # the blocks that each phase has read, and written
        self.awaited = {pipe: dict.fromkeys(QUEUED, 0) for pipe in PIPES}  # how many of each other pipe's phases
        self.flags = collections.defaultdict(collections.deque)  # the clocks that the set flags carry
        self._unawaited = {}  # by pipe: the blocks that the others have read, and written, since it waited for them

    def _blocks_in_use(self, pipe):
        if pipe not in self._unawaited:
            read = written = 0
            for other in QUEUED:
                if other != pipe:
                    for phase_read, phase_written in self.phases[other][self.awaited[pipe][other] :]:
                        read |= phase_read
                        written |= phase_written
            self._unawaited[pipe] = [read, written]
        return self._unawaited[pipe]

    def touch(self, first_byte, last_byte, writes):
        """Note an access by the current instruction, and raise Fault if it races with an earlier one."""
        blocks = (2 << last_byte // 32) - (1 << first_byte // 32)
        pipe = self.current
        read, written = self._blocks_in_use(pipe)
        if blocks & written or (writes and blocks & read):
            access = "writes" if writes else "reads"
            raise Fault(f"a race: {self.instruction} {access} bytes {first_byte} to {last_byte} without waiting")
        if pipe != "S":
            self.phases[pipe][-1][writes] |= blocks
            for other, in_use in self._unawaited.items():
                if other != pipe:
                    in_use[writes] |= blocks

    def _end_phase(self, pipe):
        """Return the clock of all that is done once `pipe` has finished what it was given."""
        clock = dict(self.awaited[pipe])
        if pipe != "S":
            clock[pipe] = len(self.phases[pipe])
            self.phases[pipe].append([0, 0])
        return clock

    def _wait(self, pipe, clock):
        for waiting in PIPES if pipe == "S" else [pipe]:  # whatever the scalar unit issues later comes later too
            awaited = self.awaited[waiting]
            for other, phases in clock.items():
                if phases > awaited[other]:
                    awaited[other] = phases
                    self._unawaited.pop(waiting, None)

    def set_flag(self, source, target, event):
        self.flags[source, target, event].append(self._end_phase(source))

    def wait_flag(self, source, target, event):
        if not self.flags[source, target, event]:
            raise Fault(f"{target} waits for a flag that {source} never sets")
        self._wait(target, self.flags[source, target, event].popleft())

    def barrier(self, pipe):
        if pipe == "ALL":
            for queued in QUEUED:
                self._wait("S", self._end_phase(queued))

    def finish(self):
        if any(self.flags.values()):
            raise Fault("it leaves a flag set")
