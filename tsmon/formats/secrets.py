"""Telling credentials from settings, by their name and by their shape."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

HIDDEN = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = re.compile(
    r"secret|passw(?:or)?d|passphrase|credential|authorization|api_?key|access_?key|private_?key"
    r"|(?:wandb|comet|openai)_api$|webhook|cookie|connection_string|ntfy_topic|(?:^|_)(?:auth|pwd?|creds|jwt|hmac)$"
)
# Any other `*_token` or `*_key` is taken for a credential: to hide a setting is the smaller harm.
_PLAIN_TOKENS = frozenset(
    {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "start", "end", "eot", "eod", "special"}
    | {"image", "video", "audio", "patch", "per", "first", "last", "next", "truncate"}
    | {"prefix", "middle", "suffix"}
)
_PLAIN_KEYS = frozenset(
    {"text", "prompt", "input", "output", "label", "target", "answer", "response", "chosen", "rejected"}
    | {"messages", "image", "layer", "prng", "sort", "metric", "query"}
)
_PLAIN_PASSES = frozenset(
    {"forward", "backward", "first", "second", "single", "multi", "one", "two", "per", "low", "high", "band"}
    | {"test", "tests", "eval", "all", "must", "num", "mean", "format"}
)
# After one of these, `token` or `key` is a credential wherever it stands in the name, and in the plural.
_SERVICES = frozenset(
    {"api", "access", "auth", "hub", "hf", "huggingface", "wandb", "github", "gh", "openai", "aws", "bearer"}
)
# Words that only tell one credential from another, as in `token_write` or `db_pass_prod`.
_QUALIFIERS = frozenset(
    {"read", "write", "ro", "rw", "admin", "prod", "dev", "staging", "old", "backup", "str", "string", "b"}
)

_LONGEST_NAME = 100  # characters; a name's end says what it is

# Lines of a log can be long and repetitive. To keep the time linear, every repeat below is bounded,
# or cannot fail, or can begin only once in a word. Each is compiled on first use, to keep start-up short.
_QUOTE = r"""\\?["']"""
_BETWEEN = rf"(?:[ \t]+|{_QUOTE}, ?{_QUOTE})"  # two arguments, on a command line or in a Python list
_ARGUMENT = r"""[^\s"'\\]"""
_OPEN = rf"(?:{_QUOTE})?"
_OPTION = rf"--?\w[\w-]{{0,20}}(?:(?:=|{_BETWEEN})http{_ARGUMENT}{{1,200}})?"  # a switch, or a server's URL
_PATH = r"""[^\s"'\\<>)]+"""
_RANDOM = r"(?=[A-Za-z_+=-]{0,40}[0-9])[\w+=-]{20}[\w+=/-]*"  # long, with a digit: no word and no path
# Services that take a message from whoever knows the path.
_HOOK_HOST = (
    r"(?<![\w-])(?:hooks\.(?:slack|zapier)\.com|webhook\.office\.com|hc-ping\.com|webhook\.site|api\.day\.app"
    r"|maker\.ifttt\.com|ftqq\.com|(?<![\w.]/)(?<!docs\.)ntfy\.(?!py\b)[\w.-]{2,60}(?![\w.-]))"
)
_HOOK_SCHEME = r"(?:slack|discord|tgram|msteams|workflows|ntfy|gotify|gchat|mmost|pover|pbul)s?://"


def _shape(pattern: str, *clues: str) -> list[tuple[str, str]]:
    """Group 1 stays and the rest of a match is hidden. Only a text with one of the clues is searched."""
    return [(clue, pattern) for clue in clues]


_SHAPES = [
    *_shape(r"(://)(?:[^/\s:@]+:(?!\d+/)(?:(?!://)\S){1,2000}|[^/\s]+)(?=@)", "@"),  # a URL's password
    *_shape(r"()-----BEGIN [A-Z ]*PRIVATE KEY[\s\S]*", "PRIVATE KEY"),
    # Tokens that name their service.
    *_shape(
        r"()(?<![A-Za-z0-9])(?:(?:hf|api_org|gsk|r8|gh[pousr])_[A-Za-z0-9]{16,}|A[KS]IA[A-Z0-9]{16}"
        r"|(?:github_pat_|glpat-|xox[a-z]-|xapp-|sk-|wandb_v1_|AIza|ya29\.)[\w-]{20,}"
        r"|(?<![_-])eyJ[\w-]{8,}\.[\w.-]{8,})",
        "",
    ),
    # A header's value without its name. A plain word after the scheme makes it a sentence.
    *_shape(r"([Bb]earer +)(?![A-Za-z][a-z]{0,18}\b(?![~+/=-]|\.\w))[\w.~+/=-]{8,}", "earer "),
    *_shape(rf"({_QUOTE}Basic )(?![A-Za-z][a-z]*\b)[A-Za-z0-9+/]{{8,}}=*", "Basic "),
    *_shape(rf"(Auth\([^,()]{{1,100}}, ?{_QUOTE}){_ARGUMENT}+", "Auth("),  # HTTPBasicAuth(user, password)
    # Webhooks by their host; then by their path alone: Slack, Discord and Teams, Telegram, Azure, others.
    *_shape(rf"({_HOOK_HOST}(?::\d+)?/|(?<![\w-]){_HOOK_SCHEME}){_PATH}", "/"),
    *_shape(rf"(/(?:services|workflows|triggers)/)[TE][A-Z0-9]{{2,15}}/[A-Z0-9]{{3,20}}/{_PATH}", "/T", "/E"),
    *_shape(rf"(/api/(?:v\d+/)?webhooks/(?=\d)|/webhookb2/|/webhook/(?=[\w-]{{36}}@)){_PATH}", "/webhook"),
    *_shape(r"(/bot|\b(?=\d{6,12}:AA))\d{1,12}(?::|%3A)[\w-]{20,}", "/bot", ":AA"),
    *_shape(rf"([?&]code=){_RANDOM}", "code="),
    *_shape(r"(/(?:web)?hooks?/)(?=[A-Za-z-]{0,40}[0-9])[A-Za-z0-9-]{20,200}(?![\w-]|\.\w)[\w/-]*", "hook"),
    # The same with its slashes escaped, as in JSON or in another URL.
    *_shape(r"""((?:\\/|%2F)(?:services|webhooks|webhookb2)(?:\\/|%2F))[^\s"'&]+""", "\\/", "%2F"),
    # Commands that take a credential without naming it.
    *_shape(rf"((?<![\w./-])login(?:{_BETWEEN}(?:{_OPTION}{_BETWEEN}){{0,4}}|\(){_OPEN}){_RANDOM}", "login"),
    *_shape(rf"(wandb{_BETWEEN}login{_BETWEEN}(?:{_OPTION}{_BETWEEN}){{0,4}})\w[\w-]{{19,}}", "login"),
    *_shape(rf"(ntfy{_BETWEEN}(?:publish|pub|send){_BETWEEN})\w{_ARGUMENT}*", "ntfy"),
    *_shape(rf"(\becho +{_OPEN}){_ARGUMENT}{{1,200}}(?={_OPEN} ?\|[\w ./-]{{1,60}} login\b)", "login"),
    *_shape(
        rf"(\b(?:(?:docker|podman|registry|swanlab|az){_BETWEEN}login|sshpass)\b[^|;&]{{0,200}}?"
        rf"(?<![\w-])-[pk](?:=|{_BETWEEN}){_OPEN}){_ARGUMENT}+",
        "login",
        "sshpass",
    ),
    *_shape(
        rf"(\bcurl\b[^|;]{{0,500}}?(?<![\w-])(?:-u|--user)(?:=|{_BETWEEN})?[^\s:]{{0,100}}:){_ARGUMENT}+",
        "curl",
    ),
    # After its name and a space, as in a sentence or a line of .netrc.
    *_shape(
        rf"(?i)((?:password|secret|token|(?:api|access)[ _]key)(?: is| was| provided:)? {_OPEN}){_RANDOM}",
        *("assword ", "ecret ", "oken ", "key ", "Key "),
    ),
]
# requests and urllib3 print the host in one place, and the path in another.
_LONE_PATH = rf"""((?:url: |\b(?:GET|POST|PUT) |\)'?: )/){_PATH}"""

# A name about to get a value.
_NAMING = (
    rf"(?<![\w.-])(?P<flag>--[\w.-]+)(?:{_QUOTE},\s*|\s+)"  # on a command line, or in a list of arguments
    # In a pair, as headers are listed.
    rf"|\(b?{_QUOTE}(?!(?:key|token){_QUOTE})(?P<pair>[\w-]+){_QUOTE}, ?(?=b?{_QUOTE})"
    # In a repr, JSON, a query string, a line of source, or a table of arguments with dots.
    rf"|(?<![\w-])(?P<name>[\w-]+)(?:(?:{_QUOTE}\]?)?\s*[=:]\s*| \.{{3,}} |%3D)"
)
# In a sentence such as "Invalid key: 0 is out of bounds", only what could be a credential is one.
_PROSE = (
    r"(?<=[A-Za-z] )(?:key|token|pass|signature)"
    r"(?: \.|: +(?![^\s,]*[0-9][^\s,]{6}|[^\s,]{6,}[0-9]|[^\s,]{20}))"
)
_ENCLOSED = r"""\\"[^"]*"?|[bfr]?"(?:\\.|[^"])*"?|[bfr]?'(?:\\.|[^'])*'?|\[[^\]]*\]?|\{[^}]*\}?|\([^)]*\)?"""
_VALUE = rf"{_ENCLOSED}|(?:(?i:basic|bearer|token) )?[^\s,&]+"
# A header's value has several words: a scheme and its credential, or a list of name=value.
_HEADER_VALUE = (
    rf"""{_ENCLOSED}|(?:[A-Za-z][\w-]{{1,19}} +)?(?:="[^"]*"|[^\s,;"'\\])+"""
    r"""(?:[,;] ?[\w.-]+=(?:"[^"]*"|[^\s,;"'\\]*))*"""
)


@lru_cache(maxsize=4096)  # every run has much the same names
def is_secret_name(name: str) -> bool:
    return any(_names_secret([word.lower() for word in _WORD.findall(part)]) for part in name.split("."))


def _names_secret(words: list[str]) -> bool:
    if any(
        one in _SERVICES and other in ("token", "tokens", "key", "keys") for one, other in pairwise(words)
    ):
        return True
    while words and words[-1] in _QUALIFIERS:
        words = words[:-1]
    before, last = ["", "", *words][-2:]
    if _ALWAYS.search("_".join(words)) or last in ("sig", "signature"):
        return True
    if last.endswith("token"):
        return before not in _PLAIN_TOKENS
    if last == "key":
        return before not in _PLAIN_KEYS
    return last == "pass" and before not in _PLAIN_PASSES


def hide_credentials(text: str) -> str:
    """Hiding twice changes nothing."""
    for clue, pattern in _SHAPES:
        if clue in text:
            text = re.sub(pattern, rf"\1{HIDDEN}", text)
    if " /" in text and re.search(_HOOK_HOST, text):
        text = re.sub(_LONE_PATH, rf"\1{HIDDEN}", text)
    return _hide_named_values(text)


def _hide_named_values(text: str) -> str:
    pieces, position = [], 0
    for naming in re.finditer(_NAMING, text):
        name = (naming["flag"] or naming["pair"] or naming["name"])[-_LONGEST_NAME:]
        if (
            naming.start() < position
            or not is_secret_name(name)
            or re.compile(_PROSE).match(text, naming.start())
        ):
            continue
        is_header = name.lower().endswith(("authorization", "cookie"))
        value = re.compile(_HEADER_VALUE if is_header else _VALUE).match(text, naming.end())
        if value and value[0].rstrip("])}'\"") != HIDDEN:
            pieces += [text[position : value.start()], HIDDEN]
            position = value.end()
    return "".join(pieces) + text[position:]


def is_secret_item(items: Sequence[object], index: int) -> bool:
    """Whether the items before it make this one a secret, as in a command line or a (name, value) pair."""
    words = [item[:_LONGEST_NAME] for item in items[max(index - 8, 0) : index] if isinstance(item, str)]
    if not words or not isinstance(items[index - 1], str):
        return False
    name = words[-1]
    if "=" not in name and name.lower() not in ("key", "token") and is_secret_name(name):
        return True  # "key" alone is a module of BERT
    if not isinstance(item := items[index], str) or {"login", "curl", "sshpass"}.isdisjoint(words):
        return False
    return hide_credentials(" ".join([*words, item[:_LONGEST_NAME]])).endswith(HIDDEN)
