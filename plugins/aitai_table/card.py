"""Writes a model with its adapter merged in, and the card that says how to use it."""

import json
import re
from pathlib import Path

from aitai.run.export import base_model_line
from aitai_table.model import load_model
from aitai_table.saved import Abbreviated, Saved

CARD = """\
---
{base}library_name: transformers
pipeline_tag: {task}
tags: [aitai]
---

# A model that gives the {target} of a text

It was fine-tuned with aitai. {kind}
{scores}
## Use

{inputs}

{use}{labels}"""
CHAT = """\
Send the text as the last user message. The chat template adds the wording that the model was
trained with.

```python
{imports}from transformers import pipeline

generate = pipeline("text-generation", FOLDER, truncation=True)
reply = generate([{{"role": "user", "content": TEXT}}])[0]["generated_text"][-1]["content"]
{reading}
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
ENCODER = "It is an encoder for sequence classification. A label's score is the confidence."
CLASSIFIER = """\
Its reply is one token, which is always one of its labels.
That token's probability is the confidence. It cannot chat. Keep it in 16 or 32 bits."""
WRITER = "Its answer is the start of its reply."
LINES = 'answer = "\\n".join(reply.strip().split("\\n")[:{lines}]).strip()'
NEAREST = """
labels = {labels!r}
likeness = [SequenceMatcher(None, answer.lower(), each.lower()).ratio() for each in labels]
answer = answer if answer in labels else labels[likeness.index(max(likeness))]"""


def export_model(folder: Path, out: Path) -> None:
    """Write the model in `folder` to `out`, in the form that `transformers` loads."""
    model = load_model(folder, "cpu")
    saved = model.saved
    start, end, names = saved.characters, saved.last_characters, saved.columns.inputs
    # The model cannot tell where one column ends, so it cuts only a text that is alone.
    from aitai_table.fit.merged import write_merged

    write_merged(model.learner, out, None if names[1:] else (start, end))
    kept = f"the first {start} characters{f' and the last {end}' * bool(end)}"
    inputs = f"Of a long text, it reads {kept}."
    if names[1:]:
        form = "\n".join(f"{name}: ..." for name in names)
        inputs = f"Give a line for each column. Of a long one, keep {kept}.\n\n{_indented(form)}"
    card = CARD.format(
        base=base_model_line(saved.base),
        target=" ".join(re.findall(r"\w+", saved.columns.target or "target")),
        task="text-classification" if saved.is_encoder else "text-generation",
        kind=ENCODER if saved.is_encoder else CLASSIFIER if saved.has_head else WRITER,
        scores=_scores(folder / "result.json"),
        inputs=inputs,
        use=CLASSIFY if saved.is_encoder else _chat(saved),
        labels=_labels(saved),
    )
    (out / "README.md").write_text(card, "utf-8")


def _chat(saved: Saved) -> str:
    if saved.has_head:
        return CHAT.format(imports="", reading="answer = reply", tokens=1)
    wording, imports = saved.wording, ""
    reading = LINES.format(lines=wording.lines)
    if wording.labels and not isinstance(wording, Abbreviated):
        # A backtick from the table would end the block of code.
        reading += NEAREST.format(labels=list(wording.labels)).replace("`", r"\x60")
        imports = "from difflib import SequenceMatcher\n\n"
    return CHAT.format(imports=imports, reading=reading, tokens=wording.reply_tokens)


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
    note = ""
    if isinstance(wording, Abbreviated):
        note = "Each label is known by how the reply starts.\n\n"
        labels = [f"{start}: {label}" for start, label in wording.starts.items()]
    return f"\n## Labels\n\n{note}{_indented(chr(10).join(labels))}\n" if labels else ""


def _indented(text: str) -> str:
    """As a block of code, in which text from the table stays text."""
    return "\n".join(f"    {line}" for line in text.splitlines())
