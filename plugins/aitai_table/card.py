"""Writes a model with its adapter merged in, and the card that says how to use it."""

import json
import re
from pathlib import Path

import aitai_local
from aitai_table.model import load_model
from aitai_table.saved import Abbreviated, Saved

CARD = """\
---
base_model: {base}
library_name: transformers
pipeline_tag: {task}
tags: [aitai]
---

# A model that gives the {target} of a text

It was fine-tuned on a table with `aitai train`. {kind}
{scores}
## Use

{inputs}

{use}{labels}"""
CHAT = """\
Send the text as the last user message, and decode greedily. The chat template adds the wording that
the model was trained with.

```python
from transformers import pipeline

generate = pipeline("text-generation", FOLDER)
reply = generate([{{"role": "user", "content": TEXT}}], do_sample=False, max_new_tokens={tokens})
answer = reply[0]["generated_text"][-1]["content"].strip()
```

In vLLM or llama.cpp, set `temperature` to 0 and `max_tokens` to {tokens}.
"""
CLASSIFY = """\
```python
from transformers import pipeline

classify = pipeline("text-classification", FOLDER, truncation=True)
answer = classify(TEXT)[0]["label"]
```
"""
ENCODER = "It is a BERT for sequence classification. A label's score is the confidence."
CLASSIFIER = """\
Its reply is one token, which is always one of its labels.
That token's probability is the confidence. It cannot chat. Keep it in 16 or 32 bits."""
WRITER = "Its answer is the first line of its reply."


def export_model(folder: Path, out: Path) -> None:
    """Write the model in `folder` to `out`, in the form that `transformers` loads."""
    model = load_model(folder, "cpu")
    saved = model.saved
    tokens = 1 if saved.has_head else saved.wording.reply_tokens
    aitai_local.write_merged(model.learner, out, tokens)
    inputs = f"It was trained on texts of up to {saved.characters} characters."
    if len(saved.columns.inputs) > 1:
        form = "\n".join(f"{name}: ..." for name in saved.columns.inputs)
        inputs += f" Give a line for each column:\n\n{_indented(form)}"
    card = CARD.format(
        base=json.dumps(saved.base),
        target=" ".join(re.findall(r"\w+", saved.columns.target or "target")),
        task="text-classification" if saved.is_encoder else "text-generation",
        kind=ENCODER if saved.is_encoder else CLASSIFIER if saved.has_head else WRITER,
        scores=_scores(folder / "result.json"),
        inputs=inputs,
        use=CLASSIFY if saved.is_encoder else CHAT.format(tokens=tokens),
        labels=_labels(saved),
    )
    (out / "README.md").write_text(card, "utf-8")


def _scores(path: Path) -> str:
    """Only the scores. The mistakes are the user's own rows, and a card may be published."""
    result = json.loads(path.read_bytes()) if path.is_file() else {}
    if "test" not in result:
        return ""
    rows = [
        f"| {each['name']} | {each['score']:.3f} ({each['low']:.3f} to {each['high']:.3f}) |\n"
        for each in (*result["baselines"], result["test"])
    ]
    header = f"| on {result['test']['n']:,} test rows | accuracy (95% interval) |\n|---|---|\n"
    return f"\n## Scores\n\n{header}{''.join(rows)}"


def _labels(saved: Saved) -> str:
    wording, labels = saved.wording, list(saved.wording.labels)
    note = "" if saved.has_head else "Take the label that is most like the reply.\n\n"
    if isinstance(wording, Abbreviated):
        note = "Each label is known by how the reply starts.\n\n"
        labels = [f"{start}: {label}" for start, label in wording.starts.items()]
    return f"\n## Labels\n\n{note}{_indented(chr(10).join(labels))}\n" if labels else ""


def _indented(text: str) -> str:
    """As a block of code, in which text from the table stays text."""
    return "\n".join(f"    {line}" for line in text.splitlines())
