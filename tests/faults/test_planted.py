"""Faults planted in the cores on purpose, each of which the simulation has to catch."""

import dataclasses

import pytest

from ganger.v1 import task_pb2
from ganger_agent import records
from ganger_agent.fence import Fence
from ganger_agent.runtime import Lease
from ganger_common.core.idempotency import Replies
from ganger_common.core.interface import Outbox
from ganger_jobs.reconciler.model import replica
from ganger_jobs.reconciler.storage.registry import Registry
from ganger_nodes.core.agents import Agents
from ganger_nodes.core.grants import Grants
from ganger_nodes.core.liveness import Liveness
from ganger_scheduler.core.ports import Ports
from tests.faults.clock import Violation
from tests.faults.world import LOST_AFTER_SECONDS, run_seeds


def caught(promise):
    with pytest.raises(Violation, match=promise):
        run_seeds(range(1000))


def test_an_agent_that_spawns_without_recording_its_intent(monkeypatch):
    put = Outbox.put

    def put_all_but_intents(out, table, *row):
        if table is not records.TASKS or not row[1]:
            put(out, table, *row)

    monkeypatch.setattr(Outbox, "put", put_all_but_intents)
    caught("an attempt started twice|a task was given up for nothing")


def test_an_agent_that_takes_a_trapped_sigterm_for_success(monkeypatch):
    end = records.Record.end

    def end_as_if_unasked(record, ended, now):
        if ended.exit_code == 0:
            record.stop, ended = None, dataclasses.replace(ended, signalled=False)
        end(record, ended, now)

    monkeypatch.setattr(records.Record, "end", end_as_if_unasked)
    caught("an eviction was taken for a result")


def test_a_scheduler_that_hands_out_a_port_in_use(monkeypatch):
    monkeypatch.setattr(Ports, "take", lambda ports, node, count: [20000] * count)
    monkeypatch.setattr(Ports, "give_back", lambda *_: None)
    caught("two grants hold one port")


def test_a_nodes_service_that_frees_room_before_the_task_is_gone(monkeypatch):
    void = Grants.void

    def void_and_free(grants, grant_id):
        if (stop := void(grants, grant_id)) is not None:
            grants.end(grant_id, slot_done=False)
        return stop

    monkeypatch.setattr(Grants, "void", void_and_free)
    caught("a live task's room was freed")


def test_a_jobs_service_that_blames_a_job_for_a_lost_node(monkeypatch):
    end_of = replica.end_of

    def lost_is_failed(status):
        lost = status.outcome == task_pb2.TASK_OUTCOME_LOST
        return replica.End.FAILED if lost else end_of(status)

    monkeypatch.setattr(replica, "end_of", lost_is_failed)
    caught("a retry was spent on no failure|a job failed through no fault of its own")


def test_a_jobs_service_that_forgets_the_requests_it_has_answered(monkeypatch):
    monkeypatch.setattr(Replies, "recall", lambda *_: None)
    caught("one request made two jobs|a sound job was refused")


def test_an_agent_that_takes_a_refusal_for_a_new_lease(monkeypatch):
    def extend_even_if_run_out(fence, since, now):
        fence._out.effect(Lease(since, LOST_AFTER_SECONDS))

    monkeypatch.setattr(Fence, "extend", extend_even_if_run_out)
    caught("a task that was given up ran again|two writers")


def test_a_nodes_service_that_does_not_wait_for_the_lease(monkeypatch):
    monkeypatch.setattr(Agents, "may_still_run_tasks", lambda *_: False)
    caught("a task was given up while it could write")


def test_a_nodes_service_that_blames_the_hosts_when_it_is_cut_off(monkeypatch):
    monkeypatch.setattr(Liveness, "_head_seems_cut_off", lambda *_: False)
    caught("an outage of the head cost a task")


def test_a_jobs_service_that_starts_a_job_beside_the_one_it_replaces(monkeypatch):
    monkeypatch.setattr(Registry, "_predecessor", lambda *_: None)
    caught("two writers")
