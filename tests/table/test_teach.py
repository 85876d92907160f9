"""Task files, `aitai teach`, and the model folders that jobs leave."""

import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import aitai
import aitai_table
from aitai.tasks.overlap import nearly_repeated
from support import guides
from support.chat_server import ChatServer, completion
from support.cli import call
from table.work import hidden, write_csv

EXAMPLES = [
    (f"please look at my {word} number {n}", word) for n in "ab" for word in ("bill", "app")
]
TEST = [
    (f"Secret {n}: {n} times the {word} is so late, my {word}", word)
    for n in range(4)
    for word in ("bill", "app")
]
KEYS = {"description": "Say bill or app.", "examples": "examples.csv", "test": "test.csv"}
KEYS |= {"input": "text", "target": "label"}
LANDLOCK = "--set", "sandbox.name=landlock"


@pytest.fixture
def task(tmp_path):
    def write(check=None, **changes):
        write_csv(tmp_path / "examples.csv", [("text", "label"), *EXAMPLES])
        write_csv(tmp_path / "test.csv", [("text", "label"), *TEST])
        (tmp_path / "check.py").write_text(check or "")
        keys = KEYS | {"check": check and "check.py"} | changes
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value]
        (path := tmp_path / "task.toml").write_text("\n".join(lines))
        return path

    return write


def teach(path, model, *more, code=0):
    words = "teach", path, "--model", model, "--out", path.with_name("model"), "--json"
    done = call(*words, *LANDLOCK, *more, code=code)
    return done.stderr if code else (json.loads(done.stdout), done.stderr)


def test_with_no_agent_there_is_a_model_beside_its_baselines(task, tiny_model, tmp_path):
    result, _ = teach(task(), tiny_model)
    scores = {each["name"]: each["score"] for each in result["baselines"]}
    assert {"untrained model", "untrained, with the examples"} < scores.keys()
    assert (result["test"]["n"], result["test"]["score"]) == (8, scores["built-in training"])
    assert (result["rows_seen"], result["copied"], result["is_estimate"]) == (4, None, False)
    said = aitai_table.load_model(tmp_path / "model").predict(text for text, _ in TEST)
    assert [each.prediction for each in said] == [
        row["after"] for row in hidden(tmp_path / "model")
    ]


def test_with_no_test_the_score_is_an_estimate_by_the_users_function(task, tiny_model):
    check = "def score(prompt, reply, target):\n    return 1 if reply == target else 0.25"
    result, said = teach(task(check, test=None), tiny_model)
    assert result["test"]["n"] == 1 and "an estimate from 1 example" in said
    assert {each["score"] for each in result["baselines"]} <= {0.25, 1}


def test_an_agents_job_can_win_and_its_copies_of_the_test_are_reported(
    task, tiny_model, tmp_path, monkeypatch
):
    copies = [TEST[0][0].upper().replace(":", ","), TEST[3][0].replace("so late", "so slow")]
    rows = "".join(json.dumps({"prompt": each, "answer": "app"}) + "\n" for each in copies)

    def agent(request):
        brief = request["messages"][1]["content"]
        job, taskset = (brief.split(f"```{x}\n")[1].split("```")[0] for x in ("toml", "python"))
        files = {
            "job.toml": job,
            "taskset.py": taskset.replace("train.", "own."),
            "own.jsonl": rows,
        }
        writes = (("write_file", json.dumps({"path": k, "content": v})) for k, v in files.items())
        return completion(*writes, ("run_experiment", "{}"), ("submit", '{"experiment": 1}'))

    monkeypatch.setattr("aitai_table.teach_command.JOB_STEPS", 3)
    monkeypatch.setattr("aitai_table.training.Training._trial", lambda _: [-1.0])
    with ChatServer() as server:
        server.agent = agent
        result, said = teach(task(), tiny_model, "--agent", server.url, "--jobs", 1)
    assert "Say bill or app." in str(server.requests) and "Secret" not in str(server.requests)
    assert result["chosen"] == "agent-1" and (tmp_path / "model/job/own.jsonl").exists()
    assert result["copied"]["rows"] == 2 and "nearly repeats 2 of the 8" in said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exampels": "x.csv"}, "Did you mean examples?"),
        ({"description": None}, "needs description"),
        ({"target": "queue"}, "queue"),
        ({"test": "absent.csv"}, "absent.csv"),
        ({"examples": None}, "names no examples"),
        ({"examples": None, "test": None}, "Nothing could score"),
        ({"check": "def score(a, b): return 1"}, "must define score(prompt, reply, target)"),
        (
            {"check": "def score(p, r, t):\n  return r[0] == t[0]"},
            "check.py:2: score() raised Index",
        ),
    ],
)
def test_a_fault_is_named_before_any_training(task, tiny_model, tmp_path, changes, cause):
    assert cause in teach(task(**changes), tiny_model, code=2)
    assert not (tmp_path / "model").exists()


def test_a_task_file_is_a_family_even_without_examples(task):
    given = aitai.load_setup().task(str(task(examples=None)), 0)
    assert [(each.prompt, each.answer) for each in given.hidden] == TEST
    assert not given.task.files and "Say bill or app." in given.task.brief
    assert [given.family.score(given.hidden[0], each) for each in (" Bill\nmore", "app")] == [1, 0]


def test_the_docs_task_file_is_the_example():
    [shown] = guides.blocks("docs/your-task.md", "toml", "Describe a task")
    assert shown in (path := guides.ROOT / "examples/teach/task.toml").read_text()
    assert len(aitai.load_setup().task(str(path), 0).hidden) == 30


def test_a_jobs_folder_is_a_model_for_predict_and_export(task, tiny_model, tmp_path):
    family = "--family", task(), "--set", f"tasks.models={json.dumps([tiny_model])}", *LANDLOCK
    call("job", "new", tmp_path / "job", *family)
    call("job", "run", tmp_path / "job", "--out", out := tmp_path / "model", *family)
    texts, replies = [text for text, _ in TEST], [row["after"].strip() for row in hidden(out)]
    assert [each.prediction for each in aitai_table.load_model(out).predict(texts)] == replies
    call("export", out)
    generate = transformers.pipeline("text-generation", str(out / "export"))
    chats = generate([[{"role": "user", "content": each}] for each in texts])
    assert [each[0]["generated_text"][-1]["content"].strip() for each in chats] == replies


@given(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=7),
    st.lists(st.sampled_from("abc"), min_size=1, max_size=7),
    st.data(),
)
def test_a_near_copy_is_one_edit_of_a_long_enough_text(words, other, data):
    edits = [
        [*words[:i], *new, *words[i + gone :]]
        for i in range(len(words) + 1)
        for gone in (0, 1)
        for new in ("", *"abc")
    ]
    for trained in (other, data.draw(st.sampled_from(edits))):
        expected = trained in edits if len(words) >= 5 else trained == words
        assert nearly_repeated([" ".join(words)], [", ".join(trained).upper()]) == [expected]
