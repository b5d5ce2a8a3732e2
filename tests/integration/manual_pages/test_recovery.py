"""The examples of docs/recovery.md."""

from manual import RANK

import rankmesh


def python_1(run):
    generations = []

    def train(pgs):
        generations.append(pgs.generation())
        if pgs.generation() == 0:
            pgs.abort()
        pgs.world.barrier()

    run(refill_from_the_furthest_replica=lambda _: None, train=train)
    assert generations == [0, 1]


def python_2(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs)
        names["smaller"].close()
    assert names["was"] == RANK
