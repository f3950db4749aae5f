import pytest

from tests.support.logs import read
from tsmon.formats.console.parser import ConsoleParser

MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
CANCELLED = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=12.batch."
ROW = "{'loss': 1.0, 'epoch': 0.1}\n"


def bar(step):
    return f"\r {step}%|#  | {step}/100 [00:{step:02d}<01:00,  1.00it/s]"


TRAINING = bar(0) + bar(10) + "\r" + " " * 40 + "\r" + ROW + bar(10) + bar(11)


def traceback(last, prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 3, in <module>',
        "    Main()",
        last,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def torchrun(cause):
    failed = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    return failed + f"=====\ntrain.py FAILED\nRoot Cause (first observed failure):\n  traceback : {cause}\n"


def ending(text):
    whole = read(ConsoleParser, text.encode())[1].ending
    assert (
        read(ConsoleParser, *(text[at : at + 7].encode() for at in range(0, len(text), 7)))[1].ending == whole
    )
    return whole and whole.message


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        (traceback("KeyError: 'labels'") + bar(12) + "\n", "KeyError: 'labels'"),
        (traceback("KeyboardInterrupt"), "KeyboardInterrupt"),
        (traceback("\x1b[1;35mValueError\x1b[0m: bad", "2026-01-02T03:04:05.6Z "), "ValueError: bad"),
        (traceback("ValueError: bad", " 3: [rank3]: ") + torchrun("see the docs"), "ValueError: bad"),
        (traceback("RuntimeError: NCCL error", "[rank0]: ") + traceback(MEMORY, "[rank1]: "), MEMORY),
        ("".join(line * 2 for line in traceback("OSError: full").splitlines(True)), "OSError: full"),
        (torchrun("Signal 9 (SIGKILL) received by PID 77"), "Signal 9 (SIGKILL) received by PID 77"),
        (torchrun("see the docs"), "torch.distributed.elastic.multiprocessing.errors.ChildFailedError"),
        (traceback("KeyError: 1") + "\nDuring handling of it:\n" + traceback("OSError: 2"), "OSError: 2"),
        (traceback("OSError: 1") + "Exception ignored in: <x>\n" + traceback("TypeError: 2"), "OSError: 1"),
        (CANCELLED + "\n" + traceback("SignalException: got signal: 15"), CANCELLED),
        ("Killed\n", "Killed"),
        (
            "job.sh: line 9:  4242 Killed       python train.py\n",
            "job.sh: line 9: 4242 Killed python train.py",
        ),
        ("job.sh: line 9: 42 Killed    python x\n" + OOM_KILL + "\n", OOM_KILL),
        ("Segmentation fault (core dumped)\n", "Segmentation fault (core dumped)"),
        ("\nTERM_RUNLIMIT: job killed after its time.\n", "TERM_RUNLIMIT: job killed after its time."),
        (traceback("ValueError: " + "x" * 900), "ValueError: " + "x" * 388),
        (traceback("ValueError: no line end")[:-1], "ValueError: no line end"),
        ("\nKilled by the dragon, the knight ran out of memory.\nValueError: a sample\n", None),
        ("Exception ignored in: <x>\n" + traceback("OSError: busy"), None),
    ],
)
def test_the_telling_line(tail, expected):
    assert ending(TRAINING + tail) == expected


def test_a_job_that_dies_before_it_trains():
    assert ending(traceback("ImportError: no peft")) == "ImportError: no peft"


@pytest.mark.parametrize("sequel", [bar(12) + bar(13), bar(0) + bar(1), "Total optimization steps = 100\n"])
def test_it_is_forgotten_when_training_goes_on(sequel):
    assert ending(TRAINING + traceback("OSError: upload failed") + sequel) is None


def test_a_row_is_a_sign_of_life_where_there_is_no_bar():
    assert ending(traceback("OSError: 1") + ROW) is None
    assert ending(traceback("OSError: 1") + ROW + traceback("OSError: 2")) == "OSError: 2"


def test_rows_flushed_at_exit_are_no_sign_of_life():
    buffered = bar(0) + bar(10) + "\r" + " " * 40 + "\r" + bar(10)
    assert ending(buffered + traceback("OSError: 1") + ROW) == "OSError: 1"


def test_a_traceback_far_from_the_end_is_no_ending():
    assert read(ConsoleParser, traceback("OSError: 1").encode(), b"words\n" * 50_000)[1].ending is None


def final(text):
    return read(ConsoleParser, (TRAINING + text).encode())[1].ending.final


CLOSED = bar(11) + "\n"
IN_A_FUNCTION = traceback("OSError: 1").replace("<module>", "on_save")


@pytest.mark.parametrize(
    "tail",
    [
        traceback(MEMORY) + CLOSED,
        traceback(MEMORY) + bar(12) + "\nwandb: synced\n",
        IN_A_FUNCTION + "\nDuring handling of it:\n\n" + traceback("KeyError: 1") + CLOSED,
        "\nERROR:root:failed\n" + traceback(MEMORY) + traceback(MEMORY) + CLOSED,
        traceback(MEMORY) + CLOSED + "\n\r      \x1b[A",
    ],
)
def test_an_uncaught_error_is_final_once_the_bar_is_closed(tail):
    assert final(tail)


@pytest.mark.parametrize(
    "tail",
    [
        traceback(MEMORY) + bar(11),
        IN_A_FUNCTION + CLOSED,
        traceback(MEMORY) + "Retrying with a smaller batch\n" + CLOSED,
        "\nERROR:root:trying again\n" + traceback(MEMORY) + CLOSED,
        traceback("OSError: 1").replace("<module>", "_bootstrap") + CLOSED,
        traceback(MEMORY) + CLOSED + "\r  0%|   | 0/7 [00:00<?, ?it/s]\x1b[A",
    ],
    ids=["open bar", "caught", "retried", "logged by the script", "a child process", "an evaluation begins"],
)
def test_an_error_that_the_job_may_survive_is_not(tail):
    assert not final(tail)


@pytest.mark.parametrize(
    ("kernel", "shown"),
    [("indexSelectLargeIndex: ", "indexSelectLargeIndex: "), ("void f(T) [with T = float]: ", "")],
)
def test_a_kernels_assertion_explains_the_error_that_follows(kernel, shown):
    line = f"a.cu:13: {kernel}block: [1,0,0], thread: [2,0,0] Assertion `i < n` failed.\n"
    error = "RuntimeError: CUDA error: device-side assert triggered"
    assert ending(TRAINING + line * 3 + traceback(error)) == f"{error} ({shown}Assertion `i < n` failed)"


def test_a_zero_byte_hides_no_traceback():
    assert ending(TRAINING + "\n\0" + traceback("OSError: 1", "[rank1]: ")) == "OSError: 1"


def test_slurms_memory_limit_is_the_cause_of_its_cancellation():
    killed = "slurmstepd: error: Job 12 exceeded memory limit (9 > 8), being killed"
    assert ending(f"{TRAINING}{killed}\n{CANCELLED.replace('DUE TO TIME LIMIT ', '')}\n") == killed
    assert ending(TRAINING + "slurmstepd: error: Exceeded step memory limit at some point.\n") is None


SUMMARY = "{'train_runtime': 14.0, 'train_samples_per_second': 8.0, 'train_loss': 1.0, 'epoch': 0.14}\n"
WOUND_UP = CANCELLED + "\n" + bar(12) + bar(13) + bar(14)


@pytest.mark.parametrize(
    "text",
    [
        TRAINING + WOUND_UP,
        TRAINING + WOUND_UP + SUMMARY,
        TRAINING + WOUND_UP + SUMMARY + "\r  0%|   | 0/7 [00:00<?, ?it/s]",
        ROW + CANCELLED + "\n" + SUMMARY,
    ],
)
def test_a_last_save_does_not_undo_the_time_limit(text):
    assert ending(text) == CANCELLED


def test_the_next_launch_does():
    assert ending(TRAINING + WOUND_UP + SUMMARY + bar(0)) is None
    rows = "".join(ROW.replace("0.1", f"0.1{digit}").replace("1.0", f"0.{digit}") for digit in range(1, 5))
    assert ending(ROW + CANCELLED + "\n" + rows + SUMMARY) is None
