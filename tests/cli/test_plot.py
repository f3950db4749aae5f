"""`tsmon plot` on real runs."""

import re
import subprocess
import sys

import pytest
from rich.cells import cell_len

from tests.support.cli import TSMON, environment, run_tsmon, tsmon  # noqa: F401
from tests.support.files import REAL, SAMPLES, history, needs_samples, write_state


@pytest.fixture
def plot(tsmon):  # noqa: F811
    return lambda *words: tsmon("plot", *words)


def titles(text):
    return [panel.split()[0] for panel in text.split("\n\n")]


def y_ticks(text):
    return [float(label) for label in re.findall(r"^ *([-0-9.e]+)┤", text, re.MULTILINE)]


def test_one_run_has_training_and_evaluation_loss_on_one_chart(plot):
    code, out, err = plot(REAL / "sweep/lr-1e-2", "-m", "loss", "-m", "eval_loss", "--size", "72x18")
    lines = out.splitlines()
    assert (code, err, len(lines), max(map(cell_len, lines))) == (0, "", 18, 72)
    assert lines[:2] == ["loss  lr-1e-2  by step", "── loss  ◆ eval_loss"]
    assert "".join(lines[2:]).count("◆") == 5
    assert out.count("★") == 1


def test_default_metrics(plot):
    assert titles(plot(REAL / "grpo").out)[0] == "reward"
    assert titles(plot(REAL / "sweep/lr-1e-2").out) == ["loss"]
    assert titles(plot(REAL / "sweep").out) == ["loss", "eval_loss"]


@pytest.mark.parametrize("metric", ["loss", "eval_loss"])
def test_the_healthy_runs_of_the_sweep_are_readable_beside_the_diverged_one(plot, metric):
    out = plot(REAL / "sweep", "-m", metric, "--size", "80x24").out
    title, key, *lines = out.splitlines()
    assert "out of range" in title
    assert 3 <= max(y_ticks(out)) <= 5
    assert "↑" in lines[0]
    symbols = {name: symbol for symbol, name in re.findall(r"(\S) (lr-\S+)", key)}
    assert f"{symbols['lr-1e1']}↑" in lines[0]
    lowest = [
        max(row for row, line in enumerate(lines) if symbols[name] in line)
        for name in ("lr-1e-4", "lr-1e-3", "lr-1e-2")
    ]
    assert lowest == sorted(lowest)
    assert lowest[2] - lowest[0] >= 8


def test_a_log_scale_shows_the_whole_sweep(plot):
    out = plot(REAL / "sweep", "-m", "loss", "--log-y").out
    assert out.splitlines()[0] == "loss  4 runs  by step, log scale"
    assert max(y_ticks(out)) >= 300


def test_nan_is_marked_counted_and_explained(plot):
    lines = plot(REAL / "nan/unfiltered", "-m", "grad_norm").out.splitlines()
    assert f"× {lines[2].count('×')} not finite" in lines[0]
    assert any(line.startswith("✗ ") for line in lines)


def test_smoothing_can_be_told_from_the_raw_curve_in_plain_text(plot):
    out = plot(REAL / "sweep/lr-1e-2", "--smooth", "0.9").out
    assert "smoothed 0.9" in out
    assert "·" in out
    assert "smoothed" not in plot(REAL / "sweep", "-m", "eval_loss", "--smooth", "0.9").out


def test_a_noisy_curve_has_a_trend_unasked(plot):
    out = plot(REAL / "sweep/lr-1e-2", "-m", "grad_norm").out
    assert "trend" in out.splitlines()[0]
    assert "·" in out
    assert "★" not in out
    raw = plot(REAL / "sweep/lr-1e-2", "-m", "grad_norm", "--smooth", "0").out
    assert "trend" not in raw
    assert "·" not in raw


def test_globs_and_metrics_together(plot):
    apart = plot(REAL / "dpo", "-m", "rewards/[cr]*").out
    assert titles(apart) == ["rewards/chosen", "rewards/rejected"]
    together = plot(REAL / "dpo", "-m", "rewards/[cr]*", "--together").out
    assert titles(together) == ["rewards/*"]
    assert together.splitlines()[1].startswith("● chosen  ■ rejected")
    assert min(y_ticks(together)) <= 0 < 0.5 < max(y_ticks(together))


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
def test_a_figure(plot, tmp_path, name, start):
    pytest.importorskip("matplotlib")
    assert tuple(plot(REAL / "sweep", "--output", name)) == (0, "", "")
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_figure_that_cannot_be_written(plot, tmp_path):
    pytest.importorskip("matplotlib")
    for name, why in (
        ("a.jpg", "must end in .png, .svg or .pdf"),
        ("no/a.png", "cannot write no/a.png: No such"),
    ):
        code, out, err = plot(REAL / "plain", "--output", name)
        assert (code, out) == (2, "")
        assert why in err
    assert not list(tmp_path.glob("a.*"))


def test_without_matplotlib_one_line_says_how_to_install_it(plot, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    code, _, err = plot(REAL / "plain", "--output", "a.png")
    assert (code, err) == (2, "tsmon: figures need matplotlib: install tsmon with its [figures] extra\n")


def test_axes(plot):
    assert plot(REAL / "sweep/lr-1e-2", "--x", "epoch").out.split()[-1] == "3"
    code, out, err = plot(REAL / "keep-best-only", "--x", "time")
    assert (code, out) == (2, "")
    assert "--x time" in err


def test_a_mistyped_metric(plot):
    code, out, err = plot(REAL / "plain", "-m", "los")
    assert (code, out) == (2, "")
    assert "did you mean loss" in err


def test_a_run_without_the_metric_is_named(plot):
    code, out, err = plot(REAL / "plain", REAL / "grpo", "-m", "reward")
    assert (code, titles(out)) == (0, ["reward"])
    assert "no reward in" in err
    assert "plain" in err


def test_a_run_without_curves(plot, tmp_path):
    write_state(tmp_path / "new", [])
    code, _, err = plot("new")
    assert (code, err) == (2, "tsmon: nothing to chart: new logged no curve\n")


def test_names_stay_text(plot, tmp_path):
    for name in ("run[lr=3e-4]", "\x1b[31m赤い実験"):
        write_state(tmp_path / name, history(100))
    out = plot(".", "--size", "60x12").out
    assert "run[lr=3e-4]" in out
    assert "\\x1b[31m赤い実験" in out
    assert max(map(cell_len, out.splitlines())) <= 60
    assert plot(".", "--ascii").out.isascii()


def test_every_one_of_many_runs_is_in_the_legend(plot, tmp_path):
    for number in range(50):
        write_state(tmp_path / f"seed-{number}", history(200, scale=1 + number / 50))
    assert len(set(re.findall(r"seed-[0-9]+", plot(".", "-m", "loss").out))) == 50


@pytest.mark.parametrize("path", [REAL, pytest.param(SAMPLES, marks=needs_samples)])
@pytest.mark.parametrize("size", [(20, 6), (160, 45)])
def test_all_runs_together_keep_to_the_size(plot, path, size):
    code, out, _ = plot(path, "-m", "loss", "--smooth", "0.6", "--size", "{}x{}".format(*size))
    assert (code, len(out.splitlines())) == (0, size[1])
    assert max(map(cell_len, out.splitlines())) <= size[0]


def test_colour_only_on_a_terminal_that_wants_it(tty):
    def on_a_terminal(**variables):
        terminal = tty("plot", REAL / "sweep", **variables)
        assert terminal.wait() == 0
        return terminal.output.decode()

    assert "38;5;" in on_a_terminal(NO_COLOR="")
    basic = on_a_terminal(TERM="xterm")
    assert "\x1b[" in basic
    assert "38;5;" not in basic
    assert "\x1b" not in on_a_terminal(NO_COLOR="1")


def test_a_stream_that_is_not_utf8_gets_ascii():
    done = run_tsmon("plot", REAL / "sweep", PYTHONIOENCODING="latin-1")
    assert done.returncode == 0
    assert done.stdout.isascii()
    assert b"\\u" not in done.stdout
    assert b"\x1b" not in done.stdout


def test_plotext_draws_and_textual_is_not_imported():
    code = f"""
import sys
from tsmon.cli.main import main
assert main(["plot", {str(REAL / "plain")!r}]) == 0
assert "plotext" in sys.modules and not {{"textual", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
