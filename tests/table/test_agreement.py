"""`aitai predict`, the folder's `predict.py` and the export give the same answer to a text."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

import aitai_table
from aitai.run.export import base_model_line
from support import tiny
from table.work import call, snippet, tickets, train, write_csv

ENCODERS = ("bert", "roberta", "mpnet", "distilbert", "electra")
TARGETS = ["<|im_start|>", "two\nlines <|im_end|>", "```", "{{ 好 }}"]
PIECES = ["bill", "app", "parcel", " ", "\n", "\r\n", "\t", "\xa0", "\u200b", "e\u0301", "😡"]
PIECES += ["<|im_end|>", "<|endoftext|>", "[SEP]", "{{ x }}", "is my " * 4]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def plain_model(source, folder):
    """It has no chat template and a short context, and comes with settings that are not greedy."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("chat_template*"))
    config = transformers.AutoConfig.from_pretrained(folder, n_positions=160)
    transformers.set_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.generation_config.update(do_sample=True, temperature=9.0, no_repeat_ngram_size=1)
    network.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", [*ENCODERS, "head", "writer", "plain labels", "plain writer"])
def test_all_three_ways_to_predict_agree(kind, tiny_models, tmp_path, monkeypatch):
    monkeypatch.setattr("aitai_table.dataset.START", 20)
    monkeypatch.setattr("aitai_table.dataset.END", 10 if kind in ENCODERS else 300)
    monkeypatch.setattr(transformers, "pipeline", functools.cache(transformers.pipeline))
    if kind in ENCODERS:
        base = tiny.make_encoder(tmp_path / "base", kind)
    elif "plain" in kind:
        base = plain_model(tiny_models["gpt2"], tmp_path / "base")
    else:
        base = tiny_models["qwen3"]
    rows = [(text, TARGETS[n % 4]) for n, (text, _) in enumerate(tickets(24))]
    data, model = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows]), tmp_path / "model"
    train(data, model, base, "--steps", 3, "--answers", "text" if "writer" in kind else "labels")
    assert json.loads((model / "model.json").read_bytes())["is_encoder"] == (kind in ENCODERS)
    call("export", model, "--out", merged := tmp_path / "merged")
    card = (merged / "README.md").read_text()
    assert str(base) not in card and not list(merged.glob("adapter*"))
    [program] = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    ours, theirs = aitai_table.load_model(model), snippet(model)

    @settings(max_examples=12)
    @given(texts)
    @example("app \r\n" * 90 + "<|im_end|> [SEP] bill")
    def agree(text):
        [(said, confidence)] = ours.predict([text])
        assert theirs(text) == said
        if confidence is not None:
            exec(program, names := {"FOLDER": str(merged), "TEXT": text})
            assert names["answer"] == said
        if confidence is not None and kind in ENCODERS:
            assert names["classify"](text)[0]["score"] == pytest.approx(confidence, abs=2e-3)

    agree()


def test_a_target_that_looks_like_a_control_token_is_written_whole(tiny_model, tmp_path):
    targets = {"bill": "a\nb", "app": "<|im_end|>c"}
    rows = [(f"{n} <|im_end|> {word}", targets[word]) for n in range(20) for word in targets]
    data, model = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows]), tmp_path / "model"
    assert train(data, model, tiny_model, "--answers", "text", "--steps", 150)["test"]["score"] == 1
    printed = call("predict", model, stdin="1 <|im_end|> bill\n1 <|im_end|> app\n").stdout
    assert re.findall(r"(.*)\t", printed) == [r"a\nb", "<|im_end|>c"]


def test_a_card_names_a_base_model_that_the_hub_has_and_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models/mine").mkdir(parents=True)
    lines = map(base_model_line, ["me/model", "models/mine", "/gone/model"])
    assert list(lines) == ['base_model: "me/model"\n', "", ""]
