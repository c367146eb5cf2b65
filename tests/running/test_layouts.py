"""The rule that finds splits, among tables and among the keys of a dict."""

import pytest

from lossloom.runtime import LossloomError
from lossloom.runtime.data.layouts import named_splits, table_files


@pytest.fixture
def tables(write, tmp_path):
    def tables(names):
        for name in names.split():
            write('{"rows": 3}' if "meta" in name else '\ufeff[\n {"x": 1}]', f"data/{name}")
        training, held_out = table_files(tmp_path / "data")
        return " ".join(file.relative_to(tmp_path / "data").as_posix() for file in (training, *held_out))

    return tables


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("test.csv train.csv dev.tsv val.csv.gz sample_submission.csv", "train.csv val.csv.gz dev.tsv test.csv"),
        ("train.csv train.old.csv test.csv test.old.csv ._train.csv ~$train.xlsx", "train.csv test.csv"),
        ("Train.CSV TestSet.csv latest.csv constraints.csv", "Train.CSV TestSet.csv"),
        ("train_data.csv test_data.csv test_labels.csv", "train_data.csv test_data.csv"),
        ("mnist_train.csv mnist_test.csv", "mnist_train.csv mnist_test.csv"),
        ("adult.data adult.names adult.test", "adult.data adult.test"),
        ("data/train-00000-of-00001.parquet", "data/train-00000-of-00001.parquet"),
        ("train.csv test-00000-of-00002.csv test-00001-of-00002.csv", "train.csv"),
        ("train.csv val-00000-of-00002.csv test.csv", "train.csv test.csv"),
        ("train/rows.csv test/rows.csv", "train/rows.csv test/rows.csv"),
        ("train.csv old/train.csv old/test.csv train.txt train.json", "train.csv"),
        ("train.json test.json val_meta.json train_meta.json", "train.json test.json"),
    ],
)
def test_tables_are_found_by_their_names(tables, names, wanted):
    assert tables(names) == wanted


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train.csv train.parquet", "`train.csv`, `train.parquet`"),
        ("train.new.csv train.old.csv", "`train.new.csv`, `train.old.csv`"),
        ("X_train.csv y_train.csv", "`X_train.csv`, `y_train.csv`"),
        ("train-00000-of-00002.csv train-00001-of-00002.csv", "train-00001-of-00002.csv"),
        ("train-00000-of-00002.csv", "only a part"),
        ("train/part-0.csv train/part-1.csv", "part-1.csv"),
        ("a/train.csv b/train.csv", "`a/train.csv`, `b/train.csv`"),
        ("rows.csv train_meta.json", "no table called `train`, among `rows.csv`"),
    ],
)
def test_two_readings_are_refused(tables, names, message):
    with pytest.raises(LossloomError, match=message):
        tables(names)


def test_a_run_of_format_1_keeps_the_tables_that_it_was_trained_with(tables, tmp_path):
    tables("train.csv train.old.csv test_data.csv")
    assert table_files(tmp_path / "data", is_format_1=True) == (tmp_path / "data/train.old.csv", [])


def test_it_says_what_it_found(tables, capsys):
    tables("train.csv train.old.csv test.csv")
    said = capsys.readouterr().err
    assert said.endswith("data: `train.csv` is for training; `test.csv` can be held out; not used: `train.old.csv`\n")


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ("test train validation unsupervised", ("train", ["validation", "test"])),
        ("Training Testing", ("Training", ["Testing"])),
        ("train_sft test_sft", ("train_sft", ["test_sft"])),
        ("train validation_matched validation_mismatched", ("train", [])),
        ("image label", (None, [])),
        ("x_train y_train", (None, [])),
        ("train_speed test_score", (None, [])),
    ],
)
def test_the_keys_of_a_dict(keys, wanted):
    assert named_splits(keys.split()) == wanted
