"""Check `vkquant serve` with OpenAI's Python client, on two real models: python openai_client.py [VKQUANT [FLAG ...]]."""

import json
import math
import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk

CHAT, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
COUNTRIES = ["France", "Italy", "Japan", "Spain", "Egypt", "Canada", "Peru", "Kenya"]


@contextmanager
def serve(command: list[str], model: str) -> Iterator[openai.OpenAI]:
    key = secrets.token_hex()
    argv = [*command, "serve", model, "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env={**os.environ, "VKQUANT_API_KEY": key}) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            yield openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0)
        finally:
            server.terminate()
    expect("a clean shutdown", server.returncode, 0)


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")
    print("ok:", what)


def refusal(call: Callable[[], object]) -> tuple[int, str | None] | None:
    try:
        call()
    except openai.APIStatusError as error:
        return error.status_code, error.code
    return None


def check_chat(client: openai.OpenAI) -> None:
    def ask(text: str = "What is the capital of France?", **fields: Any) -> Any:
        fields = {"model": CHAT, "temperature": 0, "max_completion_tokens": 24, **fields}
        return client.chat.completions.create(messages=[{"role": "user", "content": text}], **fields)

    def say(text: str, **fields: Any) -> str:
        return str(ask(text, **fields).choices[0].message.content)

    whole = ask(logprobs=True, top_logprobs=2)
    # The client builds its objects without checking them, unless it is asked to.
    ChatCompletion.model_validate(whole.to_dict())
    text = whole.choices[0].message.content
    expect("the answer", "Paris" in text, True)
    expect("log probabilities", "".join(one.token for one in whole.choices[0].logprobs.content), text)

    stream = ask(stream=True, stream_options={"include_usage": True})
    *chunks, last = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]
    expect("a stream", "".join(chunk.choices[0].delta.content or "" for chunk in chunks), text)
    expect("its usage", last.usage and last.usage.total_tokens, whole.usage.total_tokens)
    hello: Any = [{"role": "user", "content": "Hello"}]
    with client.chat.completions.stream(model=CHAT, messages=hello, n=3, max_tokens=8, logprobs=True) as helper:
        choices: Any = helper.until_done().current_completion_snapshot.choices
    spelt = ["".join(one.token for one in choice.logprobs.content) for choice in choices]
    expect("three choices in a stream", spelt, [choices[0].message.content] * 3)
    expect("prefix reuse", ask().usage.prompt_tokens_details.cached_tokens > 0, True)
    expect("a stop string", ask(stop="Paris").choices[0].message.content, text[: text.index("Paris")])

    stories = [say("Tell a story.", temperature=1, seed=seed, frequency_penalty=0.5) for seed in (1, 1, 2)]
    expect("seeds", (stories[0] == stories[1], stories[0] == stories[2]), (True, False))
    questions = [f"Describe {country}." for country in COUNTRIES]
    with ThreadPoolExecutor(len(questions)) as pool:
        expect("greedy replies in a batch and alone", list(pool.map(say, questions)), [say(q) for q in questions])

    expect("JSON mode", refusal(lambda: ask(response_format={"type": "json_object"})), (400, "unsupported_parameter"))
    expect("a long prompt", refusal(lambda: ask("word " * 5000)), (400, "context_length_exceeded"))
    expect("another model", refusal(lambda: ask(model="other")), (404, "model_not_found"))
    expect("a wrong key", refusal(client.with_options(api_key="wrong").models.list), (401, "invalid_api_key"))
    expect("models", [client.models.retrieve(model.id).id for model in client.models.list()], [CHAT])


def check_completions(client: openai.OpenAI) -> None:
    fields: dict[str, Any] = {"model": CHAT, "prompt": "One, two, three,", "temperature": 0, "max_tokens": 4}
    choice = client.completions.create(**fields, echo=True, logprobs=1).choices[0]
    expect("a completion", (choice.text[:21], choice.finish_reason), ("One, two, three, four", "length"))
    expect("its tokens", "".join(choice.logprobs.tokens), choice.text)
    pieces = [chunk.choices[0].text for chunk in client.completions.create(**fields, stream=True)]
    expect("its stream", fields["prompt"] + "".join(pieces), choice.text)


def check_embeddings(client: openai.OpenAI) -> None:
    texts = ["A cat sleeps.", "The kitten is asleep.", "Interest rates rose."]
    vectors = [one.embedding for one in client.embeddings.create(model=ENCODER, input=texts).data]  # in base64
    plain = client.embeddings.create(model=ENCODER, input=texts[0], encoding_format="float").data[0].embedding
    expect("both encodings", math.dist(vectors[0], plain) < 1e-6, True)
    expect("like texts are nearer", math.dist(vectors[0], vectors[1]) < math.dist(vectors[0], vectors[2]), True)


def main() -> None:
    command = sys.argv[1:] or ["./vkquant"]
    with serve(command, CHAT) as client:
        check_chat(client)
        check_completions(client)
    with serve(command, ENCODER) as client:
        check_embeddings(client)


if __name__ == "__main__":
    main()
