"""Judging: what an outcome means once its vector's mark is applied, and the result that is stored for it.

    must_reject     A refusal that the mark describes is `rejected`. If the op ran, that is `not_rejected`.
    known_failure   A failure that the mark describes is `xfail`. If a strict one did not fail, that is `xpass`.

No mark excuses a defect in the test itself, or any failure that it does not describe. A shipped finding describes wrong
data only if the checker found it to be the predicted answer. Otherwise it is at most named as a suspect. An `xfail` may
still turn out to be new, by its history: see store/old_marks.py.

A stray write or a leak beside another failure is judged apart from it, so the vector is red unless each is excused.
"""

import time
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.cases.derived import case_of
from cclsweep.space.rules import ANY_REFUSAL, Mark, Note, Setup, SlowPattern, describes, is_suspect
from cclsweep.space.values import fingerprint
from cclsweep.statuses import Flag, Status
from cclsweep.store.records import Attempt, KnownFailure, Result
from cclsweep.store.signatures import signature
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.text import printable
from cclsweep.worker.task import Outcome, Task


class Judgement(NamedTuple):
    """An outcome with the vector's mark applied."""

    status: Status
    message: str
    # The known failure that it matched, or that it was expected to match and did not.
    known: Note | None = None


def result_of(task: Task, outcome: Outcome, testbed: Testbed) -> Result:
    """Returns an outcome as it is stored."""
    testbed = task.served_by(testbed)
    judged = judge(outcome, task.vector.mark, testbed.setup)
    if task.keeps_real_status:
        judged = _with_real_status(judged, outcome)
    result = Result(
        0,
        *task.key,
        task.params(testbed.machine),
        judged.status,
        judged.message,
        target=testbed.target.name,
        duration_s=outcome.duration_s,
        perf=outcome.perf if judged.status in statuses.CLEAN else None,
        started=time.time() - outcome.duration_s,
        call=outcome.call,
        worker=outcome.worker,
        ran_as=outcome.ran_as,
        point=task.point,
        outputs=outcome.outputs,
        defect=outcome.defect,
        files=outcome.files,
    )
    if outcome.fatal and task.kind == COLLECTIVE:
        # A dead worker reports nothing.
        case = case_of(task.values, testbed.machine)
        result.call = case.call_source(reusing=case.reuse_buffers)
    if outcome.built:
        result.built = outcome.built.by_call(result.call)
    if result.failed:
        result.signature = signature(result.status, result.message)
        result.attempts = [attempt_of(result, outcome)]
    elif result.status is Status.XFAIL:
        result.signature = signature(outcome.status, result.message)
    if outcome.evidence:
        result.attempts = [attempt_of(result, outcome)]
    if outcome.machine_fault:
        # The vector is not blamed, but one that does this every night is worth a look.
        result.flag = Flag.AFTER_MACHINE_FAULT
        result.message = f"{result.message}\nrun again after a {outcome.machine_fault}".strip()
    if judged.known:
        result.known = KnownFailure(id=judged.known.id, reason=judged.known.reason, issue=judged.known.issue)
        if not (result.signature or result.flag):
            result.flag = Flag.FIXED
    if result.status in (*statuses.CLEAN, Status.XPASS) and task.vector.mark.notes:
        result.marks = [_key_of(note) for note in task.vector.mark.on(testbed.setup).known_failures] or None
    elif judged.known and result.status is Status.XFAIL and not judged.known.intermittent:
        result.marks = [_key_of(judged.known)]
    return result


def _key_of(note: Note) -> str:
    """Returns what tells a known failure from another, and from a later version of itself."""
    return fingerprint([note.mark_id, note.reason, note.matching])


def attempt_of(result: Result, outcome: Outcome) -> Attempt:
    attempt = Attempt(
        status=result.status,
        message=result.message,
        traceback=outcome.traceback,
        log=outcome.log,
        worker=outcome.worker,
    )
    if outcome.evidence:
        attempt["evidence"] = outcome.evidence
    return attempt


def judge(outcome: Outcome, mark: Mark, setup: Setup) -> Judgement:
    """Returns what an outcome means for a vector with this mark. The first fault that is not excused leads."""
    faults = [outcome, *(Outcome(Status.MISMATCH, message) for message in outcome.side_effects)]
    # That a call ran though it must be rejected is said once.
    marks = [mark, *[Mark(tuple(mark.known_failures))] * len(outcome.side_effects)]
    judged = [_judge_one(fault, its_mark, setup) for fault, its_mark in zip(faults, marks, strict=True)]
    if not outcome.side_effects:
        return judged[0]
    judged.sort(key=lambda one: one.status not in statuses.FAILING)
    return judged[0]._replace(message="\n".join(one.message for one in judged))


def _judge_one(outcome: Outcome, mark: Mark, setup: Setup) -> Judgement:
    plain = Judgement(outcome.status, printable(outcome.message))
    if outcome.defect or outcome.status in statuses.NOT_JUDGED or not mark.notes:
        return plain
    in_force = mark.on(setup)
    try:
        judged = _against_must_reject(plain, outcome, in_force)
        if judged.status in statuses.FAILING:
            return _failure(judged, in_force)
    except SlowPattern as slow:
        return Judgement(plain.status, f"{plain.message}\n{slow}")
    return _no_failure(judged, in_force, setup)


def _against_must_reject(judged: Judgement, outcome: Outcome, mark: Mark) -> Judgement:
    status, message, _ = judged
    for note in mark.of_kind("must_reject"):
        if outcome.op_ran or status in (*statuses.CLEAN, Status.MISMATCH):
            status = Status.NOT_REJECTED
            message = f"it ran, and must be rejected: {note.reason}"
        elif outcome.raised_by_test and note.matching == ANY_REFUSAL:
            message += "\nthe test raised this, and not the code under test, so it is no rejection"
        elif status not in statuses.FATAL and describes(note, status, message):
            status = Status.REJECTED
    return Judgement(status, message)


def _failure(judged: Judgement, mark: Mark) -> Judgement:
    for note in mark.known_failures:
        if describes(note, judged.status, judged.message):
            return Judgement(Status.XFAIL, f"{judged.message}\nknown failure: {note.reason}", note)
    lines = [judged.message]
    for note in mark.known_failures:
        if is_suspect(note, judged.status, judged.message):
            lines.append(f'suspect: {note.reason}. To excuse it without proof, add "{note.id}" to accept in marks.toml')
    return Judgement(judged.status, "\n".join(lines))


def _no_failure(judged: Judgement, mark: Mark, setup: Setup) -> Judgement:
    expected = [note for note in mark.known_failures if note.strict]
    if not expected:
        return judged
    for note in expected:
        if not note.may_be_fixed_in(setup):
            return Judgement(Status.XPASS, f"a known failure did not fail: {note.reason}", note)
    message = f"{judged.message}\nfixed in this ttnn: {expected[0].reason}".strip()
    return Judgement(judged.status, message, expected[0])


def _with_real_status(judged: Judgement, outcome: Outcome) -> Judgement:
    """Returns what really happened. A known failure that it matched is still named, as is a suspect."""
    if judged.status is outcome.status:
        return judged
    if judged.known and judged.status is not Status.XPASS:
        return judged._replace(status=outcome.status)
    return Judgement(outcome.status, printable("\n".join([outcome.message, *outcome.side_effects])))
