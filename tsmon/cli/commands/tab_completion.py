"""`tsmon --completion SHELL`: a completion script, made from the same tables as the parsers."""

from __future__ import annotations

import argparse

import shtab

from tsmon.cli.arguments import COMMANDS, ROOT, Command, add_options
from tsmon.cli.messages import emit
from tsmon.cli.values import fail_on_words, hook_words

# shtab cannot express "a command, or else PATHs", which is how tsmon is most often called.
# These (old, new) pairs add the PATHs to its scripts; the tests try them in the real shells.
_AMENDMENTS = {
    "bash": [
        (
            "\ncomplete -o",
            "\n_shtab_tsmon_pos_0_COMPGEN=_shtab_compgen_files"
            "\n_shtab_tsmon_pos_1_COMPGEN=_shtab_compgen_files"
            "\n_shtab_tsmon_pos_0_nargs=1"
            "\n_shtab_tsmon_pos_1_nargs='*'"
            "\ncomplete -o",
        )
    ],
    "zsh": [
        ("commands' _commands\n", "commands' _commands\n  _files\n"),
        (
            "      esac\n",
            "        *) _arguments ${_shtab_tsmon_options[1,-3]} '*:paths:_files' ;;\n      esac\n",
        ),
        ('"(*)::paths:_files"', '"*:paths:_files"'),
    ],
    "fish": [
        ("complete -c tsmon -f\n", "complete -c tsmon -f\ncomplete -c tsmon -n _shtab_tsmon_using -F\n")
    ],
}


def run(args: argparse.Namespace) -> int:
    parser = argparse.ArgumentParser(prog="tsmon")
    _describe(parser, ROOT)
    commands = parser.add_subparsers()
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.summary, description=command.summary)
        _describe(subparser, command)
        if command.operands != "none":
            subparser.add_argument("paths", nargs="*").complete = shtab.FILE  # type: ignore[attr-defined]
    script = shtab.complete(parser, args.completion)
    for old, new in _AMENDMENTS[args.completion]:
        script = script.replace(old, new)
    emit(script + "\n")
    return 0


def _describe(parser: argparse.ArgumentParser, command: Command) -> None:
    words = {"fail_on": fail_on_words(), "on": hook_words()}
    for action in add_options(parser, command):
        action.choices = words.get(action.dest, action.choices)
        action.metavar = None  # shtab would print the pair of `--on` as a Python tuple
