from tests.support.files import history
from tests.support.in_memory import console_log, rows_after, saved_state
from tsmon.collect.logs.assignment import Candidate, RunLogs, assign
from tsmon.collect.logs.run_index import RunIndex

SWEEP = {"/a": Candidate(saved_state(100)), "/b": Candidate(saved_state(200, scale=2))}


def owners(log, runs, proven=None):
    by_run = assign([log], runs, proven or {}).by_run
    return [path for launch in log.launches for path, its in by_run.items() if launch in its.launches]


def test_each_launch_goes_to_the_run_whose_rows_it_has_and_the_log_to_the_last():
    log = console_log(history(120), history(220, scale=2))
    first, second = log.launches
    assert assign([log], SWEEP, {}).by_run == {"/a": RunLogs([first]), "/b": RunLogs([second], [log.info])}


def test_a_log_that_matches_no_run_or_several_is_a_run_of_its_own():
    assert owners(console_log(history(120, scale=3)), SWEEP) == ["/job.out"]
    assert owners(console_log(history(120)), {**SWEEP, "/twin": SWEEP["/a"]}) == ["/job.out"]


def test_a_resume_goes_to_the_run_that_was_saved_just_before_its_first_row():
    assert owners(console_log(rows_after(200, 250, scale=5)), SWEEP) == ["/b"]


def test_a_log_in_a_runs_directory_stays_there_unless_a_nested_run_has_its_rows():
    log = console_log(history(120), path="/b/job.out", home="/b")
    assert owners(log, SWEEP) == ["/b"]
    assert owners(log, {**SWEEP, "/b/trial": SWEEP["/a"]}) == ["/b/trial"]


def test_a_proven_match_holds_after_the_run_is_restarted():
    log, before = console_log(history(120)), {}
    proven = assign([log], SWEEP, before).proven
    restarted = {"/a": Candidate(saved_state(50, scale=9))}
    assert (owners(log, restarted, proven), owners(log, restarted), before) == (["/a"], ["/job.out"], {})


def test_a_log_with_only_an_error_goes_with_the_log_of_the_same_name():
    out, err = console_log(history(120)), console_log(path="/job.err", ending="Killed")
    assert assign([out, err], SWEEP, {}).by_run == {"/a": RunLogs(out.launches, [out.info, err.info])}


def test_runs_that_begin_alike_are_narrowed_down_by_later_rows():
    def rows(last, scale):
        return [*history(50), *rows_after(50, last, scale=scale)]

    def saved(scale):
        return saved_state(300)._replace(history=console_log(rows(300, scale)).launches[0].history)

    sweep = {f"/{scale}": (saved(scale), None) for scale in range(1, 9)}
    sweep["/too-short-to-tell"] = saved_state(50), None
    (launch,) = console_log(rows(320, 4)).launches
    assert RunIndex(sweep).likely_runs(launch) == ["/4", "/too-short-to-tell"]
