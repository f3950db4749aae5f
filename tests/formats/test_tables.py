"""Tables in CSV, TSV and JSON lines: what is read of them, and which are no training's."""

import json
import math
import random

import pytest

from tsmon.formats.tables.parser import TableParser

CLEAN = "step,loss,val_loss\n1500,1.134,\n2500,0.5,1000.25\n3500,2.5e-05,\n"


def read(content, name="a.csv", named=False):
    parser = TableParser(f"/project/{name}", named)
    parser.feed(content if isinstance(content, bytes) else content.encode())
    parser.pause()
    return parser.facts


def curves(facts):
    (recording,) = facts.recordings
    return {name: list(zip(its.steps, its.values, strict=True)) for name, its in recording.metrics.items()}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


SAVED_AGAIN = [
    CLEAN.replace("\n", "\r\r\n"),
    CLEAN.replace("\n", "\r"),
    CLEAN.rstrip(),
    CLEAN.encode("utf-8-sig"),
    CLEAN.replace(",", "\t").encode("utf-16"),
    CLEAN.replace(",", " , ").replace(", \n", ", NA\n"),
    CLEAN.replace("\n", ",,\n,,,,\n"),
    "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "Training loss,,\n\n" + CLEAN + "mean,0.5,3\n",
    'step,loss,val_loss\n"1,500",1.134,\n"2,500",tensor(0.5),"1,000.25"\n"3,500",2.50E-05,\n',
    "step;loss;val_loss\n1.500;1,134;\n2.500;0,5;1.000,25\n3.500;2,5E-05;\n",
    "step,loss,val_loss\n1500,1.134\n2500,0.5,1000.25\nstep,loss,val_loss\n3500,2.5e-05\n",
    ',step,loss,val_loss,note\n0,1500,1.134,,"two\nlines"\n1,2500,0.5,1000.25,\n2,3500,2.5e-05,,\n',
]


@pytest.mark.parametrize("content", [CLEAN, *SAVED_AGAIN])
def test_a_file_saved_again_gives_the_same_curves_however_it_is_cut(content):
    expected = {"loss": [(1500, 1.134), (2500, 0.5), (3500, 2.5e-05)], "val_loss": [(2500, 1000.25)]}
    assert (curves(read(content)), read(content).damage) == (expected, None)
    parser = TableParser("/project/a.csv")
    for byte in content if isinstance(content, bytes) else content.encode():
        parser.feed(bytes([byte]))
    parser.pause()
    assert (curves(parser.facts), parser.facts.damage) == (expected, None)


@pytest.mark.parametrize(
    ("header", "counts", "unit", "steps"),
    [
        ("epoch", "0 1 2", "epoch", [0, 1, 2]),
        ("Epoch,Global Step", "1,50 1,100 2,150", "step", [50, 100, 150]),
        ("epoch,step", "1,50 1,100 1,150 1,200 1,250 2,50", "row", [1, 2, 3, 4, 5, 6]),
        ("epoch,step", "1,50 1,100 2,50 2,100", "row", [1, 2, 3, 4]),
        ("epoch,iter", "1,469 2,469 3,469", "epoch", [1, 2, 3]),
        ("epoch", "0.5 1 1.5", "row", [1, 2, 3]),
        ("episode,steps", "10,31 20,12 30,40", "row", [10, 20, 30]),
        ("episode,seed", "1,31 2,12 3,40", "row", [1, 2, 3]),
        ("val_loss", "3 2 1", "row", [1, 2, 3]),
        ("step,epoch", ",1 ,2 ,3", "epoch", [1, 2, 3]),
        ("step", "10 20 30 40 30 40 50", "step", [10, 20, 30, 40, 50]),
        ("epoch", "0 1 2 3 0 1", "epoch", [0, 1]),
    ],
)
def test_what_counts_the_rows(header, counts, unit, steps):
    facts = read(f"{header},train_loss\n" + "".join(f"{row},0.5\n" for row in counts.split()))
    assert (facts.recordings[0].step_unit, [step for step, _ in curves(facts)["train_loss"]]) == (unit, steps)
    assert facts.recordings[0].max_steps is None


def test_a_rerun_replaces_every_curve_and_says_so():
    facts = read("epoch,loss,val_loss\n0,3,3\n1,2,2\n2,1,1\n0,9,\n")
    assert curves(facts) == {"loss": [(0, 9)]}
    assert "2 times" in facts.recordings[0].remark


def test_a_total_beside_the_counter():
    assert read("epoch,loss\n1/10,3\n2/10,2\n").recordings[0].max_steps == 10


def test_a_phase_tells_two_losses_apart():
    facts = read("step,split,loss\n0,val,9\n1,train,3\n2,train,2\n2,val,4\n")
    assert curves(facts) == {"loss": [(1, 3), (2, 2)], "val/loss": [(0, 9), (2, 4)]}


def test_each_fold_is_a_training():
    facts = read("fold,epoch,loss\n1,1,3\n1,2,2\n2,1,5\n2,2,4\n")
    found = [(one.key, list(one.metrics["loss"].values)) for one in facts.recordings]
    assert found == [("", [3, 2]), ("fold=2", [5, 4])]


def test_a_new_run_id_whose_count_goes_on_is_the_same_training():
    facts = read("run_id,step,loss,val_loss\na,1,3,\na,2,2,\nb,3,1,\nb,3,,4\n")
    assert curves(facts) == {"loss": [(1, 3), (2, 2), (3, 1)], "val_loss": [(3, 4)]}


def test_a_score_alone_needs_the_name_of_a_trainings_log():
    content = "episode,score,tiles\n1,3,2\n2,5,4\n"
    assert [len(read(content, name).recordings) for name in ("a.csv", "training_log.csv")] == [0, 1]


def test_json_lines_with_settings_nested_values_and_nan():
    facts = read(
        lines(
            {"lr": 0.1, "epochs": 30, "model": "mlp"},
            {"iteration": 19, "train": {"loss": 2.0}, "lr": [0.1], "timestamp": 1.7e9, "ok": True},
            {"iteration": 39, "train": {"loss": math.nan}},
            {"val_loss": 3},
        )
    )
    found = curves(facts)
    assert math.isnan(found["train/loss"].pop()[1])
    assert found == {"train/loss": [(19, 2)], "lr": [(19, 0.1)], "val_loss": [(39, 3)]}
    assert list(facts.recordings[0].times.values) == [1.7e9]


def test_mmengines_evaluation_is_placed_at_its_step_and_not_at_its_epoch():
    train = [{"loss": 1.0, "data_time": 1, "epoch": 1, "iter": step, "step": step} for step in (50, 100)]
    found = curves(read(lines(*train, {"coco/AP": 0.3, "data_time": 2, "step": 1})))
    assert (found["coco/AP"], found["data_time"]) == ([(100, 0.3)], [(50, 1), (100, 1)])


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "id,loss\n1,2213.18\n2,1283.6\n5,3005.09\n",
        "step,amount,balance\n1,9839.64,170136\n2,1864.28,21249\n3,181,181\n",
        "epoch,open,close,stop_loss\n1700000000,3,4,2\n1700000060,4,5,3\n",
        "epoch,loss\n1700000000,3\n1700000060,4\n",
        "iteration,rtt_ms,packet_loss\n1,20,0.1\n2,21,0\n3,25,0\n",
        "step,latency_ms,throughput,loss\n1,20,900,0.1\n2,21,910,0\n3,25,870,0\n",
        "epoch,label,prediction,loss\n1,0,0,0.1\n1,1,0,2.3\n",
        "episode,step,action,reward\n1,1,0,1\n1,2,1,1\n",
        "model,epoch,val_loss\nresnet,10,0.3\nvit,20,0.2\n",
        "lr,batch_size,train_loss,val_loss\n0.1,32,1,2\n0.01,32,1,2\n",
        "lr,epoch,val_loss\n0.1,17,1\n0.2,9,2\n0.3,12,2\n0.4,8,1\n",
        "round,team,win,loss\n1,ants,1,0\n2,ants,1,1\n3,ants,2,1\n",
        "eval_loss,eval_accuracy,epoch\n0.3,0.9,3\n",
        "Complexity,Loss,Equation\n1,0.2,x\n3,0.1,x*x\n",
        lines(*({"step": step, "cpu": 3.5, "errors": 0} for step in range(50))),
        lines(*({"step": step, "text": f"a {step}", "loss": 1.0} for step in range(3))),
        json.dumps([{"epoch": 1, "loss": 2.0}], indent=1),
        "version https://git-lfs.github.com/spec/v1\n",
    ],
)
def test_what_is_no_training_is_refused_with_a_cause(content, named):
    facts = read(content, named=named)
    assert not facts.recordings
    assert facts.refusal.startswith("not read as a training: ")


@pytest.mark.parametrize("content", ["loss\n3\n2\n", "epoch,margin,x1,x2\n1,3,0,0\n2,2,0,0\n"])
def test_a_named_file_gets_the_benefit_of_the_doubt(content):
    assert (len(read(content).recordings), len(read(content, named=True).recordings)) == (0, 1)


@pytest.mark.parametrize(
    ("rest", "cause", "steps"),
    [
        ("3,1", "line 4: cut off", [1, 2]),
        ("3,1\n4,1,1\n", "line 4: the header has 3 cells, and this row has 2", [1, 2, 4]),
        ("3,14,1,1\n", "line 4: the header has 3 cells, and this row has 4", [1, 2]),
        ("3,#DIV/0!,1\n", "line 4: loss is not a number", [1, 2]),
        ("loss,step\n1,3\n", "line 4: the header changes", [1, 2, 3]),
        pytest.param("3," + "1" * 2**20, "line 4: longer than 1,048,576 characters", [1, 2], id="long"),
        pytest.param("step" + ",a" * 2000 + "\n", "line 4: more than 2,000 columns", [1, 2], id="wide"),
    ],
)
def test_bad_input_gets_its_cause_and_the_good_rows_stay(rest, cause, steps):
    facts = read("step,loss,lr\n1,3,1\n2,2,1\n" + rest)
    assert facts.damage.startswith(cause)
    assert [step for step, _ in curves(facts)["loss"]] == steps


def test_a_last_line_that_goes_on_is_corrected_and_the_next_is_waited_for():
    parser = TableParser("/project/a.csv")
    for piece, expected in [("step,loss\n1,3\n2,2.", [3, 2]), ("5\n3,0", [3, 2.5]), (".5\n", [3, 2.5, 0.5])]:
        parser.feed(piece.encode())
        parser.pause()
        assert ([value for _, value in curves(parser.facts)["loss"]], parser.facts.damage) == (expected, None)


def test_no_damage_raises():
    rng = random.Random(0)
    samples = [CLEAN, "fold,epoch,step,mode,loss\n1,1,1,train,3\n1,1,2,val,2\n2,1/3,1,train,5\n"]
    samples.append(lines(*({"epoch": n // 2, "iter": n, "data_time": 1, "loss": 1.5} for n in range(4))))
    for _ in range(500):
        text = list(rng.choice(samples))
        for _ in range(rng.randrange(1, 5)):
            text[rng.randrange(len(text))] = rng.choice([*'\n,"{}-/0\0\ud800', "nan", "1e999", "", "step"])
        data, parser = "".join(text).encode(errors="surrogatepass"), TableParser("/project/a.csv", True)
        cut = rng.randrange(len(data))
        for piece in (data[:cut], data[cut:]):
            parser.feed(piece)
            parser.pause()
        for recording in parser.facts.recordings:
            assert all(list(its.steps) == sorted(its.steps) for its in recording.metrics.values())
