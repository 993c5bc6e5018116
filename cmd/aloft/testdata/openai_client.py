"""Drives a server with the official openai package. Arguments: URL, key, and aloft run's JSON for "hello"."""

import inspect
import json
import sys
from collections.abc import Callable
from typing import Any

import openai

url, key, greedy = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
client: Any = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
(model,) = (listed.id for listed in client.models.list())
assert client.models.retrieve(model).id == "tiny"


def typed(answer: Any) -> Any:
    """The package builds its objects without checking them against its own types."""
    return type(answer).model_validate(answer.to_dict())


def refused(kind: type[Exception], code: str, call: Callable[[], object]) -> None:
    try:
        call()
    except kind as error:
        assert getattr(error, "code", None) == code, error
    else:
        raise AssertionError(f"no {code}")


chat: dict[str, Any] = {"model": model, "messages": [{"role": "user", "content": "hello"}], "max_completion_tokens": 12}
chat["temperature"] = 0
whole = typed(client.chat.completions.create(**chat, logprobs=True, top_logprobs=2))
assert whole.choices[0].message.content == greedy["text"], (whole, greedy)
assert [len(token.top_logprobs) for token in whole.choices[0].logprobs.content] == [2] * whole.usage.completion_tokens

chunks = [typed(c) for c in client.chat.completions.create(**chat, stream=True, stream_options={"include_usage": True})]
assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == greedy["text"]
assert chunks[-1].usage == whole.usage

sampled = chat | {"n": 2, "seed": 5, "temperature": 1}
with client.chat.completions.stream(**sampled) as stream:  # the package's own joining of chunks
    snapshot = stream.until_done().current_completion_snapshot
joined = [(c.message.role, c.message.content, c.finish_reason) for c in snapshot.choices]
choices = client.chat.completions.create(**sampled).choices
assert joined == [("assistant", c.message.content, c.finish_reason) for c in choices]

text: dict[str, Any] = {
    "model": model,
    "prompt": "we sail",
    "max_tokens": 9,
    "seed": 1,
    "extra_body": {"ignore_eos": True},
}
whole = typed(client.completions.create(**text, logprobs=1))
assert (whole.choices[0].finish_reason, len(whole.choices[0].logprobs.tokens)) == ("length", 9)
chunks = list(client.completions.create(**text, stream=True, stream_options={"include_usage": True}))
assert "".join(choice.text for chunk in chunks for choice in chunk.choices) == whole.choices[0].text
assert chunks[-1].usage.completion_tokens == 9

scored = client.completions.create(model=model, prompt=[[5, 6, 7], [8]], max_tokens=0, echo=True, logprobs=0)
assert [len(choice.logprobs.token_logprobs) for choice in scored.choices] == [3, 1]

too_long = text | {"max_tokens": 5000, "stream": True}
refused(openai.BadRequestError, "context_length_exceeded", lambda: client.completions.create(**too_long))
refused(openai.NotFoundError, "model_not_found", lambda: client.completions.create(model="other", prompt="a"))
refused(openai.AuthenticationError, "invalid_api_key", client.with_options(api_key="wrong").models.list)

# The server reads every parameter that the package knows, but for those that cannot change an answer.
harmless = {"store", "service_tier", "prediction", "prompt_cache_options", "prompt_cache_retention"}
for route, request in (client.completions, text), (client.chat.completions, chat):
    for name in inspect.signature(route.create).parameters:
        if name in {"extra_headers", "extra_query", "extra_body", "timeout"}:
            continue
        try:
            response = route.with_raw_response.create(**request | {"extra_body": {name: [[[0.5]]]}})
        except openai.BadRequestError as error:
            assert error.code != "unknown_parameter" and (error.param or "").startswith(name), error
        else:
            assert name in harmless, f"{name} was ignored"
            assert response.headers["X-Ignored-Fields"] == name
