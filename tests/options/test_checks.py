import pytest

from preshuffle import Options, UsageError

PK = {"batching": "pk", "classes_per_batch": 2, "batch_size": 4}


@pytest.mark.parametrize(
    ("options", "cause", "cure"),
    [
        ({"batching": "pk"}, "needs --classes-per-batch", "Add that option"),
        ({"classes_per_batch": 1}, "no meaning under --batching mixed", "--batching pk"),
        (PK | {"no_shuffle": True}, "takes no --no-shuffle", "Leave out"),
        (PK | {"order": "even"}, "takes no --order", "mixed or pure"),
        ({"batching": "stratified", "order": "even"}, "takes no --order", "mixed or pure"),
        ({"name": "pets"}, "no meaning under --format tfrecord", "--format tfds"),
        ({"format": "tfds", "compression": "gzip"}, "with gzip", "--format tfrecord"),
        ({"format": "tfds", "split": "all=1"}, "reserves", "another name"),
        ({"stop": "first-exhausted"}, "without weights", "--weights"),
        ({"steps": "1,2", "epochs": 3}, "2 epochs", "one for each"),
        ({"batching": ["pure"]}, "cannot be ['pure']", "The choices are"),
    ],
    ids=str,
)
def test_a_refusal_gives_the_cause_and_then_the_cure(options, cause, cure):
    with pytest.raises(UsageError) as refusal:
        Options(**options)
    first, second = str(refusal.value).splitlines()
    assert cause in first
    assert cure in second
