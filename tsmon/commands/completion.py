"""`tsmon --completion SHELL`: a completion script, made from the same tables as the parsers."""

from __future__ import annotations

import argparse

import shtab

from tsmon.commands.arguments import COMMANDS, ROOT, Command, add_options
from tsmon.commands.messages import emit
from tsmon.commands.values import fail_on_words, hook_words


def run(args: argparse.Namespace) -> int:
    parser = argparse.ArgumentParser(prog="tsmon")
    _describe(parser, ROOT)
    commands = parser.add_subparsers()
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.summary, description=command.summary)
        _describe(subparser, command)
        if command.takes_paths:
            subparser.add_argument("paths", nargs="*").complete = shtab.FILE  # type: ignore[attr-defined]
    emit(shtab.complete(parser, args.completion) + "\n")
    return 0


def _describe(parser: argparse.ArgumentParser, command: Command) -> None:
    words = {"fail_on": fail_on_words(), "on": hook_words()}
    for action in add_options(parser, command):
        action.choices = words.get(action.dest, action.choices)
