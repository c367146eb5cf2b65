"""Sentiment edits of the 1,000 test sentences. Usage: python -m tests.experiments.sentiment [NAME ...]"""

import csv
import gzip
import random
from functools import cache

from sacrebleu import corpus_bleu
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tests.experiments.common import DATA, RUNS, main, trained

YELP = {"data": DATA / "yelp"}


def rows(name):
    with (gzip.open if name.endswith(".gz") else open)(DATA / "yelp" / name, "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@cache
def judge_and_test_set():
    """A logistic regression on words and pairs of words."""
    train, test = rows("train.tsv.gz"), rows("test.tsv")
    judge = make_pipeline(
        CountVectorizer(ngram_range=(1, 2), token_pattern=r"\S+", min_df=2), LogisticRegression(max_iter=200)
    )
    judge.fit([row["text"] for row in train], [row["sentiment"] == "positive" for row in train])
    sentences, targets = [row["text"] for row in test], [row["sentiment"] != "positive" for row in test]
    print(f"the judge reads {1 - judge.score(sentences, targets):.1%} of the test set")
    return judge, sentences, targets, [row["reference"] for row in test]


def score(name, edits):
    judge, sentences, targets, references = judge_and_test_set()
    source, human = (
        corpus_bleu(edits, [others], lowercase=True, force=True).score for others in (sentences, references)
    )
    accuracy = judge.score([edit.lower() for edit in edits], targets)
    print(
        f"  {name}: target read in {accuracy:.1%}, BLEU {source:.1f} against "
        f"the source and {human:.1f} against the references"
    )


def score_run(name, run):
    _, sentences, targets, _ = judge_and_test_set()
    order = sorted(range(len(sentences)), key=lambda at: len(sentences[at]))
    edits = {}
    for chunk in (order[start : start + 100] for start in range(0, len(order), 100)):
        edits |= zip(
            chunk, run["put"]([sentences[at] for at in chunk], [int(targets[at]) for at in chunk]), strict=True
        )
    score(name, [edits[at] for at in range(len(sentences))])
    for at in random.Random(0).sample(range(len(sentences)), 30):
        print(f"    {sentences[at]}  ->  {edits[at]}")


def baselines():
    _, sentences, targets, references = judge_and_test_set()
    score("copying", sentences)
    for count in (1, 2):
        score(
            f"appending {count}",
            [text + (" great" if to else " worst") * count for text, to in zip(sentences, targets, strict=True)],
        )
    score("the references", references)


def pretrained():
    return trained("sentiment_start", "sentiment", YELP, "--stages", "read,restore")


def continued(name, **settings):
    score_run(
        name,
        trained(
            f"sentiment_{name}",
            "sentiment",
            YELP | settings | {"edit.load": RUNS / "sentiment_start"},
            "--stages",
            "edit",
        ),
    )


def start():
    score_run("restoration", pretrained())


def both():
    continued("both")


def restoring():
    continued("restoring", laws=0)


def laws():
    continued("laws", restoring=0)


if __name__ == "__main__":
    main(baselines, start, both, restoring, laws)
