"""An all-reduce that outlives a worker, and a look at its result with no copy."""

import numpy as np

import regroup
from regroup.testing import Harness

with Harness() as faults, regroup.World(ranks=2, backend="host", faults=faults) as world:
    grads = [world.allocate(rank, "f32", 2, name="grads").result() for rank in range(2)]
    world.upload(grads[0], [1, 2])  # No need to wait: requests on a buffer keep their order.
    world.upload(grads[1], [3, 6])
    faults.inject("kill", at="before_commit", tag=1)
    done = world.all_reduce(grads, op="avg", tag=1).result()
    with world.lease(grads[0], "read").result() as lease:
        print(np.from_dlpack(lease), "at attempt", done.attempts)
