"""Which console logs of other programs become runs, and how much of them is read."""

from tests.support.live import read_runs

SERVED = "GET /index.html 200 in 3.5 ms\n" * 40_000
TRAINED = "Epoch 1/2 loss 0.5\nEpoch 2/2 loss 0.4\n"


def test_only_the_ends_of_a_long_log_are_read_if_neither_shows_training(tmp_path):
    (tmp_path / "server.log").write_text(SERVED + TRAINED + SERVED)
    assert not read_runs(tmp_path)


def test_a_training_at_the_start_of_a_long_log_is_found(tmp_path):
    (tmp_path / "job.log").write_text(TRAINED + SERVED * 2)
    assert len(read_runs(tmp_path)) == 1


def test_the_full_bar_of_an_evaluation_is_no_run_even_as_a_path(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("\r  0%|  | 0/9 [00:00<?, ?it/s]\r100%|##| 9/9 [00:09<00:00,  1.00it/s]\nBLEU: 20.5\n")
    assert not read_runs(log)
