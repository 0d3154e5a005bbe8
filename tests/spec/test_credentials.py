import pytest
from support import own_spec

import tunekit
from tunekit.driver.specs import read_spec

KEY = "madeUp0123456789"
NAMES = ["api_key", "apiKey", "APIKey", "OPENAI_APIKEY", "hf_token", "password", "db_pass"]
NAMES += ["GH_PAT", "client_secret", "aws_secret_access_key", "api_key_2", "s3_key"]


@pytest.mark.parametrize(
    ("space", "key"),
    [
        *[({name: "hunter"}, name) for name in NAMES],
        ({"password": 12345678}, "password"),
        ({"token": "abcdefghij"}, "token"),
        ({"roboflow_key": KEY}, "roboflow_key"),
        ({"api_key_prod": KEY}, "api_key_prod"),
        ({"llm": {"api_key": {"choice": ["a", "b"]}}}, "llm.api_key"),
        ({"wandb": {"key": "abc"}}, "wandb.key"),
        ({"llm": {"choice": {"far": {"password": "a"}}}}, "llm.choice.far.password"),
        ({"client": {"value": [{"authToken": "a"}]}}, "client.value[0].authToken"),
    ],
)
def test_a_secret_is_refused_without_being_shown(space, key):
    with pytest.raises(tunekit.SpecError, match=r"runtime\.env\.[A-Z]") as refusal:
        read_spec(own_spec("Curve", space))
    assert [problem.key for problem in refusal.value.problems] == [f"space.{key}"]
    assert "hunter" not in str(refusal.value) and KEY not in str(refusal.value)


def test_try_first_is_checked_too():
    spec = own_spec("Curve", {"api_key": {"choice": ["", "a"]}}, try_first={"api_key": "a"})
    with pytest.raises(tunekit.SpecError, match=r"search\.try_first\.api_key: looks like"):
        read_spec(spec)


def test_ordinary_names_pass():
    space = {
        "max_tokens": {"int": [1, 9]},
        "pad_token": "<pad>",
        "eos_token": "endoftext",
        "token": {"choice": ["cls", "mean"]},
        "special_tokens": {"value": ["[CLS]", "[SEP]"]},
        "token_dropout": 0.1,
        "key_dim": 64,
        "num_keys": 8,
        "sort_key": "val_acc_top5",
        "key": "accuracy",
        "tokenizer": "wav2vec2large960h",
        "two_pass": True,
        "second_pass": "greedy",
        "passes": 2,
        "secret_dim": 32,
        "secret": {"int": [1, 9], "default": 2},
        "use_auth_token": False,
        "api_key": None,
        "api_key_file": "/keys/madeUp0123456789",
        "monkey": "madeUp0123456789",
    }
    assert read_spec(own_spec("Curve", space)).space.members.keys() > space.keys()
