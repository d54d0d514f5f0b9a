"""Write testdata/chat/cases.json: what transformers' apply_chat_template makes of some templates and conversations."""

import json
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

Json = dict[str, Any]
OUT = Path(__file__).resolve().parents[2] / "testdata" / "chat" / "cases.json"
NOW = "2025-03-07T14:05:09"


def chat(prompt: bool, *turns: tuple[str, str]) -> Json:
    return {"prompt": prompt, "messages": [{"role": role, "content": content} for role, content in turns]}


CHATS = [
    chat(True, ("user", "Öl für 5 € 🦊")),
    chat(True, ("system", " Be brief.\n"), ("user", "Hi"), ("assistant", "<think>\nhm</think>\n\nHello"), ("user", "")),
    chat(False, ("user", "{{ bos_token }} {% if %}\r\n\"q\" \\n <b>"), ("assistant", "a"), ("assistant", "b")),
]
TOKENS = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}, "pad_token": None}

TEMPLATES = {
    "indented": """{{ bos_token }}
{% for m in messages %}
    {# a comment, with a ' #}
    {% if m.role == 'system' %}
[{{ m.content | trim }}]
    {% else %}
  <{{ m['role'] }}>{{ m.content + eos_token }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}
<assistant>
{% endif %}
""",
    "alternating": """{%- set turns = messages[1:] if messages[0].role == 'system' else messages -%}
{%- for m in turns -%}
  {%- if (m.role == 'user') != (loop.index0 % 2 == 0) -%}
    {{- raise_exception('roles must take turns') -}}
  {%- endif -%}
  {{- '[U] ' ~ m.content.strip() if m.role == 'user' else m.content.split('</think>')[-1].lstrip('\\n') -}}
{%- endfor -%}""",
    "state": """{% set ns = namespace(last=-1) %}
{% macro show(m, mark='#') %}{{ mark }}{{ m.role | upper }}{% endmacro %}
{% for m in messages[::-1] %}{% if m.role == 'user' %}{% set ns.last = loop.revindex0 %}{% break %}{% endif %}{% endfor %}
{% for i in range(messages | length - 1, -1, -1) %}{% generation %}{{ show(messages[i]) }}{% endgeneration %}{% endfor %}
{{ ns.last }} {{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('|') }}""",
    "neighbouring-tags": "{% if true %}{{ 'a' }}\nb {{ 'c' }}{%- endif -%}{{ 'd' }} e\n  {{ 'f' }}{% if 1 %}g{% endif %}\n\n\n",
    "marks": "  {% if 1 %}a\n  {%+ endif +%}\nb {#- c -#} d\n {% raw %}\n{{ e }}\n {% endraw %}\n{ f } 100%}",
    "literals": r"""{{ '\r\t\u00e9\x41\d\'"' "}} | tojson" }} {{ "a\\" }}{% set s = 'x
y=z' %}{{ s }}""",
    "values": "{{ none }} {{ 1.0 }} {{ true }} {{ [1, 'a'] }} {{ nothing }} {{ none | string }} {{ tools is none }}",
    "tokens": "{{ bos_token }}{{ eos_token }} {{ pad_token is defined }} {{ add_bos_token is defined }}",
    "characters": "{% set s = messages[0].content %}{{ s | length }} {{ s[:4] }} {{ s[-1] }}",
    "tojson": """{{ {"b": "<é>", "a": 2} | tojson }} {{ messages|tojson }}""",
    "tojson-options": """{% set v = {'z': [1.0, 0.00001, none, true, [], {}], 'a': {'k': '\\x01\\x7f&\\u2028🦊'}} %}
{{ v | tojson(indent=2) }} {{ v | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}""",
    "date": "{{ strftime_now('%d %b %Y, 1 Jan: %A %B %-d %I:%M:%S %p %H %y %j %F %%%Z') }}",
}

CASES: list[Json] = [
    {"name": "smollm2", "repo": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    *({"name": name, "config": TOKENS, "jinja": source} for name, source in TEMPLATES.items()),
    {"name": "in-config", "config": {**TOKENS, "chat_template": TEMPLATES["indented"].replace("\n", "\r\n")}},
    {"name": "file-wins", "config": {"chat_template": "config"}, "jinja": "file\n"},
    {"name": "named", "config": {"chat_template": [{"name": n, "template": n} for n in ["tool_use", "default"]]}},
    {"name": "class-defaults", "config": {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}, "jinja": TEMPLATES["tokens"]},
]


def load(case: Json) -> Any:
    if "repo" in case:
        return AutoTokenizer.from_pretrained(case["repo"])
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer(models.BPE({"a": 0}, [])).save(str(Path(folder, "tokenizer.json")))
        config = {"tokenizer_class": "TokenizersBackend", **case["config"]}
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")
        if "jinja" in case:
            Path(folder, "chat_template.jinja").write_text(case["jinja"], encoding="utf-8")
        return AutoTokenizer.from_pretrained(folder)


def render(tokenizer: Any, conversation: Json) -> Json:
    try:
        prompt = conversation["prompt"]
        return {"text": tokenizer.apply_chat_template(conversation["messages"], tokenize=False, add_generation_prompt=prompt)}
    except TemplateError as error:
        return {"error": str(error)}


def main() -> None:
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromisoformat(NOW)
        cases = [case | {"results": [render(load(case), c) for c in CHATS]} for case in CASES]
    OUT.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"now": NOW + "Z", "chats": CHATS, "cases": cases}, ensure_ascii=False, indent=1)
    OUT.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
