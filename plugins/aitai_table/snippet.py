"""Writes `predict.py`, which uses a trained adapter with transformers and peft alone."""

import pprint

from aitai_table.wording import Wording

SOURCE = '''\
"""Predicts with the adapter beside this file. Needs: pip install torch transformers peft

    python predict.py "some text" "more text"     # or one text a line on standard input
"""

import re
import sys
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = {model!r}
# The adapter learned this very wording, and does worse with any other.
QUESTION = {question!r}
LEAD_IN = {lead_in!r}
{labels}
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
model = PeftModel.from_pretrained(model, Path(__file__).with_name("adapter")).eval()


def predict(text):
    """The target for `text`, or None if the model's reply gives none."""
    chat = [{{"role": "user", "content": QUESTION + text.strip()[:{characters}].rstrip()}}]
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
    found = re.match({pattern!r}, reply)
    return found and {result}


if __name__ == "__main__":
    for text in sys.argv[1:] or sys.stdin:
        print(predict(text))
'''


def snippet(wording: Wording, model: str, characters: int) -> str:
    """Whatever comes from the table goes in through `repr`, and so stays text."""
    labels = pprint.pformat(dict(wording.labels), sort_dicts=False)
    return SOURCE.format(
        model=model,
        question=wording.question,
        lead_in=wording.lead_in,
        labels=f"# Each label, by how the model's reply starts.\nLABELS = {labels}\n"
        if wording.labels
        else "",
        characters=characters,
        tokens=wording.reply_tokens,
        pattern=wording.pattern,
        result="LABELS.get(found[1].lower())" if wording.labels else "found[1].strip()",
    )
