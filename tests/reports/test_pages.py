"""The text of the audit page and the predictions page."""

import collections
import re

import numpy as np
import pytest
from sklearn import metrics

from subsa_jax.reports import audit_page as audit_module
from subsa_jax.reports import confusion, markup
from subsa_jax.reports.audit_page import AuditedRow, audit_page, nearest_rows
from subsa_jax.reports.predictions_page import predictions_page


def visible_text(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.partition("<main>")[2]).split())


def audit_text(groups, num_to_check, left_out=None, small_classes=()):
    rows = [
        AuditedRow(f"text{row}", row % 2, group, 1 / (row + 2), 1, [row + 2])
        for row, group in enumerate(groups)
    ]
    page = audit_page(
        rows,
        np.stack([np.ones(len(rows)), np.arange(len(rows))], axis=1),
        num_to_check=num_to_check,
        left_out=left_out or {},
        small_classes=small_classes,
        source="picks.csv",
        output="my audit.csv",
        command=["hardpt", "fit", "--labelled=my audit.csv"],
    )
    return visible_text(page)


def make_predictions_page(classes, pairs, predictions, confidences=None):
    if confidences is None:
        confidences = np.full(len(predictions), np.nan)
    return predictions_page(
        classes=classes,
        pairs=pairs,
        scoring_note="These rows were scored.",
        predictions=np.array(predictions, np.int16),
        confidences=confidences,
        source="messages.csv",
    )


@pytest.mark.parametrize("size", [1, 2, 3, 17, 50])
def test_neighbours_by_brute_force(monkeypatch, size):
    monkeypatch.setattr(audit_module, "_ROWS_PER_BATCH", 8)
    vectors = np.random.default_rng(0).normal(size=(size, 5))
    rows = np.arange(size)[::-2]
    distances = metrics.pairwise.cosine_distances(vectors)[rows]
    assert nearest_rows(vectors, rows).tolist() == distances.argsort()[:, 1:4].tolist()


def test_suspects_come_with_their_lines_and_neighbours_until_review_can_stop():
    text = audit_text(["misleading", "easy", "hard", "easy"], 2)
    assert "Check 2 labels, on lines 2 to 3 of my audit.csv." in text
    assert "hardpt fit '--labelled=my audit.csv'" in text
    order = re.findall(r"#\d Line \d|Review can stop", text)
    assert order == ["#1 Line 2", "#2 Line 3", "Review can stop", "#3 Line 4"]
    assert "text0 Labelled 0 Suggested 1 Most similar rows text1 1 Line 3" in text
    assert "text1 Labelled 1 Most similar rows text2 0 Line 4" in text


def test_an_audit_says_what_it_leaves_out_or_that_all_is_well():
    text = audit_text(["hard"] * 1500, 400)
    assert text.count("Most similar rows") == 300
    assert "the 1,200 suspect rows left out" in text
    assert "Review can stop" not in text
    text = audit_text(["easy"] * 2, 0, {"held out": 5, "blank": 0}, ["spam", "ham"])
    assert "No label looks wrong. Of 7 rows, 2 were audited" in text
    assert "The others: 5 held out. These classes have too few rows" in text
    assert "spam, ham." in text


def test_scores_and_matrix_against_scikit_learn():
    # 4 is never predicted, 5 never true and 6 neither; 9 is a label that is no class.
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 2, 3, 4, 9], 500)
    predictions = rng.choice([-1, 0, 1, 2, 3, 5], 500)
    named = ["spam" if label == 9 else label for label in labels]
    pairs = collections.Counter(zip(named, predictions, strict=True))
    expected = metrics.precision_recall_fscore_support(
        labels, predictions, labels=range(7), average=None, zero_division=np.nan
    )
    np.testing.assert_allclose(confusion.class_scores(pairs, 7), expected)
    folded = [
        np.select([values == 1, values == 3, np.isin(values, [9, -1])], [0, 1, 3], 2)
        for values in (labels, predictions)
    ]
    matrix = confusion.confusion_matrix(pairs, [1, 3])
    assert matrix.tolist() == metrics.confusion_matrix(*folded).tolist()


def test_a_hand_worked_page():
    pairs = {(0, 0): 6, (0, 1): 2, (1, 1): 1, ("spam", 0): 1}
    text = visible_text(
        make_predictions_page(["bug", "bill"], pairs, [0] * 7 + [1] * 3 + [-1])
    )
    assert "10 rows predicted, of 11" in text
    assert "70.0% accuracy on 10 labelled rows (95% interval 39.7% to 89.2%)" in text
    assert "bug 85.7% 75.0% 80.0% 8 bill few rows 33.3% 100.0% 50.0% 1" in text
    assert "bug bill bug 6 2 bill 1 Not a class 1" in text
    assert "bug 7 70.0% bill 3 30.0%" in text
    assert "How sure" not in text


def test_without_labels_there_are_still_shares_and_confidences():
    confidences = np.array([0, 0.52, 0.53, 1, np.nan])
    page = make_predictions_page([False, True], {}, [-1, 1, 1, 0, 1], confidences)
    assert re.findall(r'of (\d+)% to \d+%" data-text="(\d)', page) == [
        ("95", "1"),
        ("50", "2"),
    ]
    assert "true 3 75.0% false 1 25.0%" in visible_text(page)
    assert "Confusion" not in page
    assert "0 rows predicted, of 1" in visible_text(
        make_predictions_page(["a"], {}, [-1], np.zeros(1))
    )


def test_many_classes_keep_both_sides_of_the_commonest_mistake():
    pairs = {(index, index): 50 for index in range(3000)} | {(2900, 1700): 9}
    pairs |= {(f"unknown {index}", index): 1 for index in range(3000)}
    page = make_predictions_page(
        [f"{'long ' * 99}{n}" for n in range(3000)], pairs, range(3000)
    )
    matrix = page[page.index('class="matrix') :].partition("</table>")[0]
    assert matrix.count("<tr>") == 1 + 20 + 2
    assert matrix.count("2900</bdi>") == matrix.count("1700</bdi>") == 2
    assert "This table leaves out 2,000 classes." in page
    assert len(page.encode()) < 600_000


def test_excerpts():
    assert markup.excerpt(" a\r\n\x00b\ud83d ") == "a b\ufffd"
    assert markup.excerpt("a" + " " * 5000 + "b") == "a …"
    assert markup.excerpt(("x" * 999, "second"), 20) == "xxxxxx… | second"
