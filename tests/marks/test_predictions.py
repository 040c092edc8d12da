"""A finding excuses the wrong answer that it predicts, and nothing near it.

Each wrong answer here is written out by hand, for one small case, and shares no code with its predictor. NaN stands for
memory that is left unwritten.
"""

import numpy as np
import pytest

from cclsweep import Project, SweepError, known_failure
from cclsweep.cases.checker import Found, Mismatch, PredictedMismatch, check, expected_labels
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.finding import confirmation
from cclsweep.cases.tensors import Memory
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.marks import team
from cclsweep.marks.collective import collective_rules, mark_of
from cclsweep.marks.wrong_data import WRONG_DATA
from cclsweep.run.judge import judge
from cclsweep.space.rules import Mark, Setup
from cclsweep.statuses import Status
from cclsweep.worker import classify
from cclsweep.worker.task import Outcome

SIMULATOR = Setup("ttsim", "0.81.1", has_fast_dispatch=True)
PAIR = "mesh=1x2 topology=line"
SQUARE = "shard_shape=32,32 shard_grid=0,0-1,1"
GATHER = f"line_all_gather {PAIR} api=async dim=0 out_memory_layout=interleaved {SQUARE}"
SWAPPED = f"{GATHER} shape=128,32 memory_layout=height"
OUT_OF_PLACE = f"broadcast {PAIR} shape=32,32 out_buffer=l1"
UNWRITTEN = np.full((32, 32), np.nan)


def shards(values, *order):
    """Returns some of an array's rows of tiles. None is one that is not written."""
    return np.concatenate([UNWRITTEN if row is None else values[32 * row : 32 * row + 32] for row in order])


def swapped_gather(inputs, device):
    return [np.concatenate([shards(values, 0, 2, 1, 3) for values in inputs[0]])]


def gather_short_of_the_grid(inputs, device):
    return [np.concatenate([shards(values, 0, None) for values in inputs[0]])]


def broadcast_to_unused_cores(inputs, device):
    return [shards(inputs[0][0], 0, None)]


def scatter_from_and_to_wrong_cores(inputs, device):
    read = shards(sum(inputs[0]), 0, 2, 1, 3)
    return [shards(read, 2 * device, None)]


def sum_through_wrong_cores(inputs, device):
    return [shards(sum(inputs[0]), 0, None, 2, None)]


def rejoined(inputs, device, winner=1):
    first, second = (values[:, 32 * device : 32 * device + 64] for values in inputs[0])
    contested = [first[:, 32:], second[:, :32]][winner]
    return [np.concatenate([first[:, :32], contested, second[:, 32:]], axis=1)]


def halved_block_floats(inputs, device):
    first, second = (values[:, 32 * device : 32 * device + 32] for values in inputs[0])
    output = UNWRITTEN.copy()
    output[:16] = first
    # The second sender's exponents land on the first's last two rows, as values.
    exponents = 127 + np.floor(np.log2(np.abs(second[:, :16]).max(axis=1)))
    exponents = np.stack([exponents, 127 + np.floor(np.log2(np.abs(second[:, 16:]).max(axis=1)))])
    scale = 2.0 ** (np.floor(np.log2(np.abs(first[14:, 16:]).max(axis=1, keepdims=True))) - 6)
    output[14:16, 16:] = -(exponents - 128) * scale
    # Its values land where the exponents are those of the first's padding, which are zero.
    output[16:] = np.where(np.isin(np.arange(32), range(16)) & (np.arange(16) < 2)[:, None], 0, np.nan)
    output[30:, 16:] = np.nan
    return [output]


def partition_of_the_padding(inputs, device):
    return [np.pad(inputs[0][device], [(0, 0), (0, 24)])[:, 32 * device : 32 * device + 20]]


def partition_of_padded_rows(inputs, device):
    return [np.pad(inputs[0][device], [(0, 0), (0, 8)])[:, 16 * device : 16 * device + 12]]


def gather_of_half_the_second_matrix(inputs, device):
    output = np.concatenate(inputs[0], axis=-1)
    output[1, 16:] = np.nan
    return [output]


PREDICTED = [
    (
        "async-gather-of-small-tiles",
        f"line_all_gather {PAIR} api=async tile=16,32 shape=2,32,32",
        gather_of_half_the_second_matrix,
    ),
    ("height-shards-in-wrong-core-order", SWAPPED, swapped_gather),
    (
        "height-shards-on-unused-cores",
        f"broadcast {PAIR} shape=64,32 memory_layout=height {SQUARE}",
        broadcast_to_unused_cores,
    ),
    (
        "height-shards-on-unused-cores",
        f"reduce_scatter {PAIR} shape=128,32 dim=0 memory_layout=height {SQUARE} out_shard_shape=32,32",
        scatter_from_and_to_wrong_cores,
    ),
    (
        "height-shards-on-unused-cores",
        f"all_reduce {PAIR} shape=128,32 memory_layout=height {SQUARE} data=normal",
        sum_through_wrong_cores,
    ),
    ("block-shards-short-of-the-grid", f"{GATHER} shape=64,32 memory_layout=block", gather_short_of_the_grid),
    ("all-to-all-cuts-padding-of-rank-1", f"all_to_all {PAIR} shape=64", lambda inputs, device: [inputs[0][1].copy()]),
    ("all-to-all-rejoins-inside-a-tile", f"all_to_all {PAIR} shape=32,96", rejoined),
    ("all-to-all-rejoins-inside-a-tile", f"all_to_all {PAIR} shape=32,96", lambda *given: rejoined(*given, winner=0)),
    (
        "all-to-all-halves-block-float-tiles",
        f"all_to_all {PAIR} shape=16,64 dim=-1 concat_dim=-2 dtype=bfloat8_b",
        halved_block_floats,
    ),
    ("mesh-partition-of-a-padded-dim", "mesh_partition mesh=1x2 shape=32,40", partition_of_the_padding),
    (
        "mesh-partition-of-a-padded-dim",
        "mesh_partition mesh=1x2 shape=4,24 layout=row_major memory_layout=width shard_shape=4,32 shard_grid=0,0-0,0 "
        "out_memory_layout=interleaved",
        partition_of_padded_rows,
    ),
]


class WrongCall:
    """A call that gave some answer. A test may spoil it further before it is judged."""

    def __init__(self, text, answer):
        op, *pairs = text.split()
        self.values = read_case({"op": op} | dict(pair.split("=") for pair in pairs))
        self.case = case_of(self.values, T3000)
        self.inputs = [inputs_for(self.case, 1, 0, number) for number in range(len(self.case.tensors.inputs))]
        devices = range(self.case.mesh_size)
        self.outputs = [answer(self.inputs, device) for device in devices]
        self.inputs_after = [[values.copy() for values in arrays] for arrays in self.inputs]
        self.specs = [[spec for _ in devices] for spec in self.case.tensors.outputs]
        self.labels = []
        for label in expected_labels(self.case):
            self.labels.append([0 if part in (None, "different") else part for part in label])

    def mismatch(self):
        found = Found(
            self.specs,
            self.labels,
            read_output=lambda number, device: self.outputs[device][number],
            read_input=lambda number, device: self.inputs_after[number][device],
        )
        with pytest.raises(Mismatch) as raised:
            check(self.case, found, self.inputs)
        return raised.value

    def judged(self, *accepted):
        mark = mark_of(self.values, T3000)
        notes = tuple(note.accepted() if note.id in accepted else note for note in mark.notes)
        return judge(classify.from_exception(self.mismatch()), Mark(notes), SIMULATOR)


@pytest.mark.parametrize(("finding", "case", "answer"), PREDICTED)
def test_the_predicted_answer_is_excused(finding, case, answer):
    call = WrongCall(case, answer)
    assert isinstance(call.mismatch(), PredictedMismatch)
    judged = call.judged()
    assert (judged.status, judged.known.id) == ("xfail", finding)


@pytest.mark.parametrize(("finding", "case", "answer"), PREDICTED)
def test_one_more_wrong_element_is_not_excused_even_if_the_finding_is_accepted(finding, case, answer):
    for device in (0, -1):
        call = WrongCall(case, answer)
        output = call.outputs[device][-1]
        output.flat[1] += 1 + abs(output.flat[1])
        for judged in (call.judged(), call.judged(finding)):
            assert judged.status == "mismatch"
            assert f"it is not the answer that {finding} predicts" in judged.message


def test_every_predictor_has_a_case_here():
    assert {finding for finding, _, _ in PREDICTED} == {rule.id for rule in WRONG_DATA if rule.predictor}


def test_all_else_about_a_predicted_call_is_still_checked():
    changes_its_input = WrongCall(SWAPPED, swapped_gather)
    changes_its_input.inputs_after[0][1][5, 5] = 0
    lands_elsewhere = WrongCall(SWAPPED, swapped_gather)
    lands_elsewhere.specs[0][1] = lands_elsewhere.case.result._replace(memory=Memory("dram", "interleaved"))
    is_mislabelled = WrongCall(SWAPPED, swapped_gather)
    is_mislabelled.labels = [[0, 0]]
    for call, said in (
        (changes_its_input, "the call changed its input"),
        (lands_elsewhere, "wrong memory config"),
        (is_mislabelled, "wrong tensor_topology"),
    ):
        judged = call.judged()
        assert judged.status == "mismatch"
        assert judged.message.startswith(said)


def test_a_finding_that_cannot_predict_is_only_a_suspect_until_it_is_accepted():
    call = WrongCall(OUT_OF_PLACE, lambda inputs, device: [np.zeros((32, 32))])
    judged = call.judged()
    assert (judged.status, judged.known) == ("mismatch", None)
    assert 'add "broadcast-ignores-output-memory" to accept' in judged.message
    assert call.judged("broadcast-ignores-output-memory").status == "xfail"


def test_a_call_that_a_predictor_has_no_model_of_names_its_suspects():
    call = WrongCall(
        f"broadcast {PAIR} shape=64,32 memory_layout=height {SQUARE} out_shard_grid=2,2-3,3", broadcast_to_unused_cores
    )
    judged = call.judged()
    assert judged.status == "mismatch"
    assert judged.message.count("\nsuspect: ") == 2


@pytest.mark.parametrize("error", [AssertionError, RuntimeError, SweepError])
@pytest.mark.parametrize("before", ["", "\nmismatch: ", "TT_FATAL @ a.cpp:1: x info: "])
def test_no_other_exception_can_pose_as_a_predicted_answer(error, before):
    call = WrongCall(SWAPPED, swapped_gather)
    outcome = classify.from_exception(error(f"{before}{call.mismatch()}"))
    assert judge(outcome, mark_of(call.values, T3000), SIMULATOR).status != "xfail"


def test_one_findings_answer_is_not_excused_by_another():
    mark = mark_of(WrongCall(SWAPPED, swapped_gather).values, T3000)
    outcome = Outcome(Status.MISMATCH, f"{confirmation('block-shards-short-of-the-grid')}\nwrong data on device 0: ")
    assert judge(outcome, mark, SIMULATOR).status == "mismatch"


def test_accept_changes_only_the_findings_that_it_lists(tmp_path):
    path = tmp_path / "marks.toml"
    path.write_text('accept = ["broadcast-ignores-output-memory"]')
    rules = team.read(path).applied(collective_rules(), [], {}, T3000, collective=True)
    changed = [after for before, after in zip(collective_rules(), rules, strict=True) if before != after]
    assert [(rule.id, rule.note().suspected) for rule in changed] == [("broadcast-ignores-output-memory", "")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('accept = ["composite-reduce-scater-from-l1"]', "Did you mean 'composite-reduce-scatter-from-l1'"),
        ('accept = ["all-to-all-no-row-major"]', "needs no accepting"),
        ('accept = "fused-gather-of-a-padded-dim"', "write a list of ids"),
        ('accept = ["fused-gather-of-a-padded-dim"]\ndisable = ["fused-gather-of-a-padded-dim"]', "also under disable"),
        ('[[quarantine]]\nid = "q"\nreason = "r"\nwhere = "dim=1"\naccept = ["a"]', "top of the file"),
    ],
)
def test_a_mistake_under_accept_is_refused(project, text, said):
    project.write("marks.toml", text)
    with pytest.raises(SweepError, match=f"key 'accept': .*{said}"):
        Project(project.path).generate("all_reduce", suite="smoke", target="emulator")


def test_an_intermittent_failure_is_not_strict(tmp_path):
    path = tmp_path / "marks.toml"
    path.write_text('[[known_failure]]\nid = "a"\nreason = "r"\nwhere = "dim=1"\nmatching = "x"\nintermittent = true')
    (entry,) = team.read(path).entries
    for rule in (entry.rule, known_failure("a race", matching="x", intermittent=True)):
        mark = Mark.from_json(Mark((rule.note(),)).to_json())
        assert mark.notes[0].intermittent
        assert judge(Outcome(Status.PASS), mark, SIMULATOR).status == "pass"
    assert not known_failure("steady", matching="x", strict=False).note().intermittent
    intermittent = {rule.id for rule in collective_rules() if rule.note().intermittent}
    assert intermittent == {"composite-reduce-scatter-from-l1", "halo-mux-writes-no-zeros"}
