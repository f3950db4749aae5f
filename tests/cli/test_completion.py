"""The completion scripts, loaded as the manual says, in the real shells."""

import shutil
import subprocess

import pytest

from tests.support.cli import DEADLINE, environment

CASES = {
    "tsmon che": "tsmon check",
    "tsmon swe": "tsmon sweep/",
    "tsmon sweep/ oth": "tsmon sweep/ other/",
    "tsmon sweep/ other/ swe": "tsmon sweep/ other/ sweep/",
    "tsmon sweep/ --no-m": "tsmon sweep/ --no-mouse",
    "tsmon --theme li": "tsmon --theme light",
    "tsmon --ascii swe": "tsmon --ascii sweep/",
    "tsmon ls sweep/ oth": "tsmon ls sweep/ other/",
    "tsmon ls sweep/ --js": "tsmon ls sweep/ --json",
    "tsmon export --format js": "tsmon export --format jsonl",
    "tsmon check --fail-on over": "tsmon check --fail-on overfit",
    "tsmon watch --on nonf": "tsmon watch --on nonfinite",
}
# Each set-up ends by making `tsmon` a function that records the completed line.
RECORD = 'tsmon() { echo "tsmon $*" >> lines; }'
SHELLS = {
    "bash": (["bash", "--norc", "--noprofile", "-i"], f'eval "$(tsmon --completion bash)"; {RECORD}'),
    "zsh": (
        ["zsh", "-f", "-i"],
        f'autoload compinit; compinit -u -D; eval "$(tsmon --completion zsh)"; {RECORD}',
    ),
}


@pytest.fixture
def home(tmp_path):
    for name in ("sweep", "other"):
        (tmp_path / name).mkdir()
    return tmp_path


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(tty, shell, home):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    command, setup = SHELLS[shell]
    lines = home / "lines"
    terminal = tty(command=command, cwd=home, HOME=str(home), TERM="xterm")
    for number, typed in enumerate([f"{setup}; tsmon ready", *(f"{line}\t" for line in CASES)], 1):
        terminal.send(f"{typed}\n")
        terminal.until(lambda n=number: lines.exists() and len(lines.read_text().splitlines()) >= n)
    completed = [line.rstrip("/") for line in lines.read_text().splitlines()[1:]]
    assert completed == [line.rstrip("/") for line in CASES.values()]


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
def test_fish_completes(home):
    script = "tsmon --completion fish | source\n" + "".join(
        f"echo (complete -C '{typed}' | cut -f1)\n" for typed in CASES
    )
    done = subprocess.run(
        ["fish", "--no-config", "-c", script],
        capture_output=True,
        text=True,
        cwd=home,
        env=environment(HOME=str(home)),
        timeout=DEADLINE,
    )
    assert done.stderr == ""
    assert done.stdout.splitlines() == [line.split()[-1] for line in CASES.values()]
