"""Writes `predict.py`, which uses a trained model with transformers and peft alone."""

import pprint

from aitai_table.saved import Saved

SOURCE = '''\
"""Predicts with the weights beside this file. Needs: pip install torch transformers peft

    python predict.py "some text" "more text"     # or one text a line on standard input
"""

import sys
import unicodedata
from pathlib import Path

import torch
from peft import PeftModel
from transformers import {kind}, AutoTokenizer
{imports}
HERE = Path(__file__).parent
MODEL = {model!r}
COLUMNS = {columns!r}
LABELS = {labels}
START, END = {start}, {end}  # The characters that are kept of a long text.
LITERAL = {is_literal}  # Whether text that looks like a control token stays text.

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {kind}.from_pretrained(MODEL, dtype=torch.float32)
model = PeftModel.from_pretrained(model, HERE / "adapter").merge_and_unload().eval()
{body}

def tidy(text):
    text = text.replace("\\r\\n", "\\n").replace("\\r", "\\n").replace("\\xa0", " ")
    text = unicodedata.normalize("NFC", text).strip().strip("\\0\\u200b").strip()
    if len(text) <= START + END:
        return text
    return f"{{text[:START]}} {{text[len(text) - END :]}}".rstrip()


@torch.no_grad()
def predict(*cells):
    """The target for a row, given its text for each of the COLUMNS."""
    texts = list(map(tidy, cells))
    named = [f"{{name}}: {{text}}" for name, text in zip(COLUMNS, texts, strict=True) if text]
    return answer("\\n".join(named) if len(COLUMNS) > 1 else texts[0]) if named else ""


if __name__ == "__main__":
    for row in sys.argv[1:] or sys.stdin:
        cells = row.split("\\t", len(COLUMNS) - 1)
        print(predict(*cells, *[""] * (len(COLUMNS) - len(cells))))
'''

ENCODER = """\
head = load_file(HERE / "head.safetensors")["weight"]


def answer(text):
    positions = model.embeddings.position_embeddings
    unused = 0 if positions.padding_idx is None else positions.padding_idx + 1
    limit = {"truncation": True, "max_length": positions.num_embeddings - unused}
    given = tokenizer(text, split_special_tokens=LITERAL, return_tensors="pt", **limit).input_ids
    state = model(given, torch.ones_like(given)).last_hidden_state[0, 0]
    return LABELS[(head[:, :-1] @ state + head[:, -1]).argmax()]
"""

ESCAPED = """

def escaped(text):
    for token in tokenizer.added_tokens_decoder.values():
        if token.special and LITERAL:
            text = text.replace(token.content, f"{token.content[0]}\\u200b{token.content[1:]}")
    return text
"""

CLASSIFIER = """\
head = load_file(HERE / "head.safetensors")
del model.model.layers[int(head["layers"]) :]
model.model.norm.weight.data.fill_(1)


def answer(text):
    prompt = f"{tokenizer.bos_token or tokenizer.eos_token} {escaped(text)}\\n"
    given = tokenizer(prompt, add_special_tokens=False, return_tensors="pt").input_ids
    state = model.model(given, use_cache=False).last_hidden_state[0].mean(0)
    return LABELS[(head["weight"] @ state).argmax()]
"""

PLAIN = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}\n{% endfor %}assistant:"
)
"""The template that `aitai_local` gives a model that has none."""

WRITER = """\
# The adapter learned this very wording, and does worse with any other.
QUESTION = {question!r}
LEAD_IN = {lead_in!r}
# For a model that has no chat template.
PLAIN = {plain!r}

ends = model.generation_config.eos_token_id
stops = list({{tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}} - {{None}})
context = getattr(model.config, "max_position_embeddings", None) or 2**20
most = min({tokens}, context // 2)
# Greedy, whatever settings the base model came with.
model.generation_config = type(model.generation_config)(
    do_sample=False, max_new_tokens=most, eos_token_id=stops, pad_token_id=stops[0]
)


def answer(text):
    chat = [{{"role": "user", "content": escaped(QUESTION + text)}}]
    prompt = tokenizer.apply_chat_template(
        chat,
        chat_template=None if tokenizer.chat_template else PLAIN,
        add_generation_prompt=True,
        enable_thinking=False,
        tokenize=False,
    )
    given = tokenizer(prompt + LEAD_IN, add_special_tokens=False, return_tensors="pt").input_ids
    given = given[:, most + 1 - context :]
    tokens = model.generate(given, attention_mask=torch.ones_like(given))[0, given.shape[1] :]
    kept = [each for each in tokens.tolist() if each not in stops]
    reply = tokenizer.decode(kept, clean_up_tokenization_spaces=False)
    said = "\\n".join(reply.strip().split("\\n")[:{lines}]).strip()
    if said in LABELS or not LABELS:
        return said
    return max(LABELS, key=lambda label: SequenceMatcher(None, said.lower(), label.lower()).ratio())
"""


def snippet(saved: Saved) -> str:
    """Whatever comes from the table goes in through `repr`, and so stays text."""
    wording, imports = saved.wording, "from difflib import SequenceMatcher\n"
    body = WRITER.format(
        question=wording.question,
        lead_in=wording.lead_in,
        plain=PLAIN,
        tokens=wording.reply_tokens,
        lines=wording.lines,
    )
    if saved.has_head:
        imports = "from safetensors.torch import load_file\n"
        body = ENCODER if saved.is_encoder else CLASSIFIER
    return SOURCE.format(
        kind="AutoModel" if saved.is_encoder else "AutoModelForCausalLM",
        imports=imports,
        model=saved.base,
        columns=list(saved.columns.inputs),
        labels=pprint.pformat(list(wording.labels)),
        start=saved.characters,
        end=saved.last_characters,
        is_literal=saved.is_literal,
        body=body if saved.is_encoder else body + ESCAPED,
    )
