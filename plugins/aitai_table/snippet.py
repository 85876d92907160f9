"""Writes `predict.py`, which uses a trained model with transformers and peft alone."""

import pprint

from aitai_table.saved import Saved

SOURCE = '''\
"""Predicts with the weights beside this file. Needs: pip install torch transformers peft

    python predict.py "some text" "more text"     # or one text a line on standard input
"""

import sys
from pathlib import Path

import torch
from peft import PeftModel
from transformers import {kind}, AutoTokenizer
{imports}
HERE = Path(__file__).parent
MODEL = {model!r}
COLUMNS = {columns!r}
LABELS = {labels}

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {kind}.from_pretrained(MODEL, dtype=torch.float32)
model = PeftModel.from_pretrained(model, HERE / "adapter").merge_and_unload().eval()
{body}

@torch.no_grad()
def predict(*cells):
    """The target for a row, given its text for each of the COLUMNS."""
    texts = [each.strip()[:{characters}].rstrip() for each in cells]
    named = [f"{{name}}: {{text}}" for name, text in zip(COLUMNS, texts, strict=True) if text]
    return answer("\\n".join(named) if len(COLUMNS) > 1 else texts[0])


if __name__ == "__main__":
    for row in sys.argv[1:] or sys.stdin:
        print(predict(*row.split("\\t", len(COLUMNS) - 1)))
'''

ENCODER = """\
head = load_file(HERE / "head.safetensors")["weight"]


def answer(text):
    most = model.config.max_position_embeddings
    given = tokenizer(text, truncation=True, max_length=most, return_tensors="pt")
    state = model(**given).last_hidden_state[0, 0]
    return LABELS[(head[:, :-1] @ state + head[:, -1]).argmax()]
"""

CLASSIFIER = """\
head = load_file(HERE / "head.safetensors")
del model.model.layers[int(head["layers"]) :]
model.model.norm.weight.data.fill_(1)


def answer(text):
    prompt = f"{tokenizer.bos_token or tokenizer.eos_token} {text}\\n"
    given = tokenizer(prompt, add_special_tokens=False, return_tensors="pt").input_ids
    state = model.model(given, use_cache=False).last_hidden_state[0].mean(0)
    return LABELS[(head["weight"] @ state).argmax()]
"""

WRITER = """\
# The adapter learned this very wording, and does worse with any other.
QUESTION = {question!r}
LEAD_IN = {lead_in!r}


def answer(text):
    chat = [{{"role": "user", "content": QUESTION + text}}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, enable_thinking=False, tokenize=False
    )
    given = tokenizer(prompt + LEAD_IN, add_special_tokens=False, return_tensors="pt").input_ids
    tokens = model.generate(
        input_ids=given,
        attention_mask=torch.ones_like(given),
        max_new_tokens={tokens},
        do_sample=False,
        repetition_penalty=1.0,
        pad_token_id=tokenizer.eos_token_id,
    )
    reply = tokenizer.decode(tokens[0, given.shape[1] :], skip_special_tokens=True)
    said = reply.strip().partition("\\n")[0].strip()
    if said in LABELS or not LABELS:
        return said
    return max(LABELS, key=lambda label: SequenceMatcher(None, said.lower(), label.lower()).ratio())
"""


def snippet(saved: Saved) -> str:
    """Whatever comes from the table goes in through `repr`, and so stays text."""
    wording, imports = saved.wording, "from difflib import SequenceMatcher\n"
    body = WRITER.format(
        question=wording.question, lead_in=wording.lead_in, tokens=wording.reply_tokens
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
        characters=saved.characters,
        body=body,
    )
