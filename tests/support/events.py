"""Made-up runs, shown to the pure step of `tsmon watch`."""

from tsmon.analysis.changes.watch import WatchState, advance
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Best, Checkpoint, Finding, Run, Saved
from tsmon.model.snapshot import Snapshot

NAN = Finding("nonfinite", "error", "grad_norm", 125, "NaN from step 125")
SPIKE = Finding("spike", "warning", "loss", 40, "a spike")
OVERFIT = Finding("overfit", "note", "eval_loss", 50, "it overfits")
START = 1000.0


def run_at(step, state="running", saved=(), updated=START + 1, **fields):
    checkpoints = tuple(Checkpoint(at, f"/a/checkpoint-{at}") for at in saved)
    source = f"{checkpoints[-1].path}/trainer_state.json" if saved else None
    fields = {"name": "a", "path": "/a", "max_steps": 300, "source": source, **fields}
    return Run(framework=DEFAULT, state=state, step=step, updated=updated, checkpoints=checkpoints, **fields)


def best_at(step, value=1.0):
    return Best("eval_loss", "min", "trainer", value, step, None, Saved(2.0, 50, "/a/checkpoint-50"))


class Watch:
    def __init__(self, *first, **fields):
        self.state, self.now = WatchState(since=START, grace=30, lost_grace=3600), START
        self.first = self.see(*first, **fields)

    def see(self, *runs, later=1, **fields):
        self.now += later
        self.state, self.events = advance(self.state, Snapshot(runs, **fields), self.now)
        return [event.kind or event.event for event in self.events]
