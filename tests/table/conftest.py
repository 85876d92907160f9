import pytest

from table.work import tickets, train, write_csv


@pytest.fixture(scope="session")
def ticket_file(tmp_path_factory):
    rows = [("Text", "Queue"), *tickets(200), tickets(1)[0], ("unlabelled", "")]
    return write_csv(tmp_path_factory.mktemp("tickets") / "tickets.csv", rows)


@pytest.fixture(scope="session")
def classifier(ticket_file, tiny_model):
    train(ticket_file, out := ticket_file.with_name("classifier"), tiny_model)
    return out


@pytest.fixture(scope="session")
def writer(tmp_path_factory, tiny_model):
    """A model that has two input columns, and free text for a target."""
    folder = tmp_path_factory.mktemp("writer")
    rows = [(f"{n} " * 9, word, f"the {word}") for n in range(40) for word in ("bill", "app")]
    data = write_csv(folder / "t.csv", [("title", "body", "queue"), *rows])
    more = "--answers", "text", "--steps", 150, "--cut", 6
    train(data, folder / "model", tiny_model, *more, inputs=("title", "body"))
    return folder / "model"
