"""Made-up rows in the forms of the live logs."""

import json
import os


def printed(rows):
    """As transformers 4 prints rows with the bar off: rounded, and with no step."""
    shown = ({name: round(value, 4) for name, value in row.items() if name != "step"} for row in rows)
    return "".join(
        f"{ {**{k: v for k, v in row.items() if k != 'epoch'}, 'epoch': row['epoch']} }\n" for row in shown
    )


def factory_lines(rows):
    lines = (
        {
            "current_steps": row["step"],
            "total_steps": 1000,
            "loss": round(row["loss"], 4),
            "lr": row["learning_rate"],
            "epoch": row["epoch"],
            "elapsed_time": f"0:{row['step'] // 60:02}:{row['step'] % 60:02}",
        }
        for row in rows
        if "loss" in row
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def with_bar(rows, total=1000):
    def bar(step):
        clock = f"{step // 60:02}:{step % 60:02}"
        return f"\r{100 * step // total:3}%|#  | {step}/{total} [{clock}<01:00,  1.00it/s]"

    return bar(0) + "".join(f"{bar(row['step'])}\r    \r{printed([row])}{bar(row['step'])}" for row in rows)


def write_log(path, text, mtime=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if mtime:
        os.utime(path, (mtime, mtime))
    return path
