import json

import pytest

from tsmon.formats.secrets import hide_credentials, is_secret_item, is_secret_name

SECRET = "dummy0value0must0not0be0shown"


@pytest.mark.parametrize(
    "name",
    ["hf_token_write", "HF_TOKEN_2", "wandb_key_team", "token_read", "db_pass", "dbPassProd", "smtp_pw"],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["forward_pass", "pass_at_k", "bypass", "mean_token_accuracy", "pad_token_id", "eos_token_str"]
)
def test_names_of_settings(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "text",
    [
        str(["train.py", "--password", SECRET, "--seed", "1"]),
        str(["train.py", "--password", f"it's \"{SECRET}", "--seed", "1"]),
        str(["--seed", "--password", SECRET]),
        str(("--hub.token", SECRET, "--seed")),
        str([f"--db_pass={SECRET}", "--seed"]),
        json.dumps(json.dumps(["--api-key", SECRET, "--seed"])),
        f"+ wandb login --relogin {SECRET} --seed",
        f"+ export HF_TOKEN_WRITE={SECRET} --seed",
        f"using the key: {SECRET} --seed",
    ],
)
def test_only_the_secret_is_hidden(text):
    hidden = hide_credentials(text)
    assert SECRET not in hidden and "--seed" in hidden
    assert hide_credentials(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "IndexError: Invalid key: 0 is out of bounds for size 0",
        "KeyError: 'hf_token'",
        "{'loss': 1.2, 'num_tokens': 400, 'mean_token_accuracy': 0.5}",
    ],
)
def test_ordinary_words_stay(text):
    assert hide_credentials(text) == text


KEY = "0123456789abcdef0123456789abcdef01234567"
UUID = "12345678-90ab-cdef-1234-567890abcdef"
WEBHOOKS = [
    ("hooks.slack.com", f"/services/T0000000/B0000000/{SECRET}"),
    ("hooks.slack.com", f"/triggers/E0000000/1234567/{SECRET}"),
    ("discord.com", f"/api/webhooks/123456789/{SECRET}"),
    ("discordapp.com", f"/api/v10/webhooks/123456789/{SECRET}?wait=true"),
    ("lab.webhook.office.com", f"/webhookb2/{UUID}@{UUID}/IncomingWebhook/{SECRET}/{UUID}"),
    ("outlook.office.com", f"/webhook/{UUID}@{UUID}/IncomingWebhook/{SECRET}/{UUID}"),
    ("prod-1.westus.logic.azure.com", f"/workflows/1/triggers/manual/paths/invoke?sv=1.0&sig={SECRET}"),
    ("api.telegram.org", f"/bot123456789:{SECRET}/sendMessage"),
    ("api.telegram.org", f"/bot123456789%3A{SECRET}/sendMessage"),
    ("ntfy.sh", f"/{SECRET}"),
    ("ntfy.lab.example", f"/{SECRET}"),
    ("hc-ping.com", f"/{SECRET}/fail"),
    ("chat.lab.example", f"/hooks/{SECRET}"),
    ("open.feishu.cn", f"/open-apis/bot/v2/hook/{SECRET}"),
    ("chat.googleapis.com", f"/v1/spaces/A/messages?key={SECRET}&token={SECRET}"),
    ("bucket.s3.amazonaws.com", f"/a.bin?X-Amz-Credential={SECRET}%2F2026&X-Amz-Signature={SECRET}"),
    ("storage.googleapis.com", f"/a.bin?X-Goog-Signature={SECRET}"),
    ("lab.example", f"/go?to=a.bin%3Fsv%3D1%26sig%3D{SECRET}"),
    ("lab.azurewebsites.net", f"/api/notify?code={SECRET}"),
]


def check_hidden(text):
    hidden = hide_credentials(f"{text} and so on")
    assert SECRET not in hidden and hidden.endswith(" so on")
    assert hide_credentials(hidden) == hidden


@pytest.mark.parametrize(("host", "path"), WEBHOOKS)
def test_a_url_that_is_a_credential_however_it_is_printed(host, path):
    check_hidden(f"429 Client Error: Too Many Requests for url: https://{host}{path}")
    check_hidden(
        f"HTTPSConnectionPool(host='{host}', port=443): Max retries exceeded with url: {path} (Caused"
    )
    check_hidden(f'https://{host}:443 "POST {path} HTTP/1.1" 200 2')
    check_hidden(f"after connection broken by 'NameResolutionError(\"Failed to resolve '{host}'\")': {path}")
    check_hidden(str(["curl", "-d", "done", f"{host}{path}"]))


@pytest.mark.parametrize(
    "text",
    [
        f"Authorization: Token {SECRET}",
        f"authorization: bearer {SECRET}",
        f"Proxy-Authorization: Negotiate {SECRET}",
        f'Authorization: Digest username="me", response="{SECRET}"',
        f"Cookie: theme=dark; session={SECRET}",
        f'curl -H "Authorization: ApiKey {SECRET}" -H "X-Api-Key: {SECRET}"',
        str({"Authorization": f"Basic {SECRET}"}),
        str([(b"authorization", f"Token {SECRET}".encode())]),
        str(f"GET / HTTP/1.1\r\nAuthorization: Token {SECRET}\r\n".encode()),
        f"ValueError: Invalid header value b'Basic {SECRET}\\n'",
        f'headers["Authorization"] = f"Token {SECRET}"',
        f'os.environ["WANDB_API_KEY"] = "{SECRET}"',
        f'os.environ.setdefault("WANDB_API_KEY", "{SECRET}")',
        f"wandb_api_key ............. {SECRET}",
        f"requests.get(url, auth=('me', '{SECRET}'))",
        f"HTTPBasicAuth('me', '{SECRET}')",
        f'login("{SECRET}")',
        f"echo {SECRET} | docker login --password-stdin",
        f"machine api.wandb.ai login user password {SECRET}",
        f"aws configure set aws_secret_access_key {SECRET}",
        f"Incorrect API key provided: {SECRET}",
        rf"https:\/\/hooks.slack.com\/services\/T000\/B000\/{SECRET}",
        f"to=https%3A%2F%2Fdiscord.com%2Fapi%2Fwebhooks%2F1%2F{SECRET}",
        f"ntfy publish {SECRET}",
        f"wandb  login\t{SECRET}",
        f"tgram://123456789:{SECRET}/42",
        f"ntfys://lab.example/{SECRET}",
        f"Bot('123456789:AA{SECRET}')",
    ],
)
def test_headers_and_lines_of_source(text):
    check_hidden(text)


@pytest.mark.parametrize(
    "command",
    [
        f"wandb login {SECRET}",
        f"wandb login --relogin --host https://wandb.example local-{SECRET}",
        f"wandb login --host=https://wandb.example {SECRET}",
        f"hf auth login --token {SECRET}",
        f"docker login -u me -p {SECRET}",
        f"swanlab login -k {SECRET}",
        f"sshpass -p {SECRET}",
        f"curl -s -u me:{SECRET}",
    ],
)
def test_a_login_as_a_line_and_as_a_list(command):
    words = command.split()
    for text in (command, str(words), json.dumps(json.dumps(words))):
        check_hidden(text)
    assert is_secret_item(words, len(words) - 1) and not is_secret_item(words, 1)


@pytest.mark.parametrize(
    "text",
    [
        f"git checkout {KEY} failed on the login node",
        f"Last login from gpu-login-01 at commit {KEY}",
        f"/cache/models--org--name/snapshots/{KEY}/tokenizer.json",
        f"404 Client Error for url: https://huggingface.co/org/name/resolve/{KEY}/config.json",
        "HTTPSConnectionPool(host='huggingface.co', port=443): Max retries exceeded with url: /gpt2",
        'File "/lib/mmengine/hooks/checkpoint_hook.py", line 3; /src/ntfy.py; /srv/api/webhooks/views.py',
        "/data/services/TRAIN/run-1/checkpoint-500 and /home/login/experiment_2026_01_01_baseline",
        "Bearer authentication failed. 'Basic usage' is in the manual; run wandb login --relogin first",
        "target_modules=('query', 'key', 'value'), ('key', 'value')",
        "srun -u -p gpu python train.py; docker run -u 1000:1000 -p 80:80",
        "fim_prefix_token ......... <fim_prefix>",
        "Checking the token ... done",
    ],
)
def test_hashes_paths_and_advice_stay(text):
    assert hide_credentials(text) == text


@pytest.mark.parametrize("text", ["wandb_api={}", "the key gsk_{} was refused"])
def test_keys_of_further_services(text):
    assert "0a1b" not in hide_credentials(text.format("0a1b" * 10))
