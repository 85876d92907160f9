"""What a user could have without a language model."""

import collections
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

from aitai_table.reading.read import Row

MOST_CHARACTERS, MOST_ROWS, MOST_WEIGHTS = 5_000_000, 30_000, 5_000_000
"""They keep the baseline to a few minutes and a gigabyte, however large the table."""


def most_common(train: Sequence[Row], texts: Sequence[str]) -> list[str]:
    [(target, _)] = collections.Counter(row.target for row in train).most_common(1)
    return [target] * len(texts)


def tfidf(train: Sequence[Row], texts: Sequence[str], has_labels: bool) -> list[str]:
    """Logistic regression on word and character n-grams. For free text, the nearest row."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    ends = itertools.accumulate(len(row.input) for row in train[:MOST_ROWS])
    rows = train[: sum(end <= MOST_CHARACTERS for end in ends)]
    inputs, targets = [row.input for row in rows], [row.target for row in rows]
    if len(set(targets)) < 2:
        return most_common(rows, texts)
    if has_labels:
        features = _ngrams(MOST_WEIGHTS // len(set(targets)))
        model = make_pipeline(features, LogisticRegression(C=10, max_iter=200))
    else:
        model = make_pipeline(_ngrams(200_000), KNeighborsClassifier(1, metric="cosine"))
    # As numbers, since scikit-learn would pad every target to the length of the longest.
    numbers = {target: number for number, target in enumerate(dict.fromkeys(targets))}
    with warnings.catch_warnings(action="ignore"):
        found = model.fit(inputs, [numbers[each] for each in targets]).predict(texts)
    names = list(numbers)
    return [names[number] for number in found]


def _ngrams(most: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    common = {"sublinear_tf": True, "max_features": most // 2}
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **common),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **common),
    )
