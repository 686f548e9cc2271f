"""The pool's decisions, over simulated workers that answer in any order and fail in any way."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from rpnprep.config import make_job
from rpnprep.errors import UsageError
from rpnprep.executor import pool
from rpnprep.executor.actors import Member
from rpnprep.executor.placement import Placement
from rpnprep.executor.task import Failure, Result, Task
from rpnprep.executor.worker import Assignment


class SimulatedActors:
    """`cards` has each card's room, or why it has none. `fate` gives what becomes of a worker's shard."""

    def __init__(self, rng, cards, fate):
        self.rng, self.cards, self.fate = rng, cards, fate
        self.members, self.calls = set(), {}

    def add(self, on_gpu, covered):
        self.members.add(member := Member(None, on_gpu, covered=covered))
        return member

    def call(self, member, then, method, *arguments):
        self.calls.setdefault(member, []).append((then, method, arguments))
        for card, count in Counter(each.card for each in self.members if each.admitted).items():
            assert count <= (self.cards[card] if isinstance(self.cards[card], int) else 1)

    def stop(self, member):
        self.members.discard(member)
        self.calls.pop(member, None)

    def hear(self, on_loss):
        ready = [each for each, calls in self.calls.items() if calls and self.fate(each) != "never ends"]
        assert ready, "the run would wait for ever"
        member = self.rng.choice(ready)
        then, method, arguments = self.calls[member].pop(0)
        if method != "run":
            answers = {"card": self.rng.choice(list(self.cards)), "prove_gpu": self.cards.get(member.card)}
            then(member, answers.get(method))
        elif (fate := self.fate(member)) == "lost":
            on_loss(member, "killed")
        else:
            failure = Failure("out of memory", "Traceback") if fate == "raises" else None
            then(member, Result.empty(arguments[0].number, failure)._replace(devices=member.on_gpu))


def simulate(monkeypatch, actors, placement, shards, device="auto", takes_gpu=False):
    monkeypatch.setattr(pool, "Actors", lambda *arguments: actors)
    assignment = Assignment(
        SimpleNamespace(job=make_job({"run.device": device})), None, True, takes_gpu, None
    )
    workers = pool.Pool(assignment, placement, [Task(number, [], ()) for number in range(shards)], True)
    workers.start(patience=None)
    return list(workers.results())


@pytest.mark.parametrize("seed", range(200))
def test_under_auto_no_fault_of_a_gpu_costs_a_shard(monkeypatch, seed):
    rng = random.Random(seed)
    cards = {name: rng.choice([1, 2, 4, "too old"]) for name in "ab"}
    fates = rng.choice([["done"], ["done"] * 8 + ["lost", "raises"], ["lost"], ["raises"]])
    actors = SimulatedActors(rng, cards, lambda member: rng.choice(fates) if member.on_gpu else "done")
    placement, shards = (
        Placement(rng.choice([0, 3]), rng.randint(2, 8), 2, rng.choice([1, 4])),
        rng.randint(1, 30),
    )
    results = simulate(monkeypatch, actors, placement, shards)
    assert sorted((each.number, each.failure) for each in results) == [(n, None) for n in range(shards)]


def test_an_idle_gpu_does_not_wait_for_a_slow_core(monkeypatch):
    def fate(member):
        return "never ends" if member.task and not member.on_gpu else "done"

    results = simulate(monkeypatch, SimulatedActors(random.Random(0), {"a": 4}, fate), Placement(3, 2, 1), 10)
    assert sorted((each.number, each.devices) for each in results) == [(n, True) for n in range(10)]


def test_a_shard_that_ends_every_worker_fails_alone(monkeypatch):
    def fate(member):
        return "lost" if member.task and member.task.number == 2 else "done"

    results = simulate(monkeypatch, SimulatedActors(random.Random(0), {"a": 4}, fate), Placement(0, 2, 1), 5)
    assert {each.number: each.failure for each in results if each.failure} == {
        2: Failure("its worker was lost 4 times: killed")
    }


def test_cuda_is_refused_with_the_first_cause_once_no_card_is_left(monkeypatch):
    actors = SimulatedActors(random.Random(0), {"a": "too old"}, lambda member: "done")
    with pytest.raises(UsageError, match="cannot use the GPU: too old"):
        simulate(monkeypatch, actors, Placement(0, 4, 1), 5, "cuda")


def test_under_cuda_a_broken_card_leaves_its_shards_to_a_sound_one(monkeypatch):
    def fate(member):
        return "raises" if member.card == "broken" else "done"

    actors = SimulatedActors(random.Random(0), {"broken": 2, "sound": 4}, fate)
    results = simulate(monkeypatch, actors, Placement(0, 6, 2), 40, "cuda")
    assert [each.failure for each in results] == [None] * 40


def test_a_model_that_takes_a_gpu_by_itself_gets_no_more_workers_than_the_card_holds(monkeypatch):
    actors = SimulatedActors(random.Random(0), {"a": 2}, lambda member: "done")
    results = simulate(monkeypatch, actors, Placement(0, 4, 1), 40, takes_gpu=True)
    assert [each.devices for each in results] == [True] * 40
