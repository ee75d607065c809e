import pytest

from preshuffle import Options, UsageError
from preshuffle.dataset.filenames import index_name


@pytest.mark.parametrize("number", ["1e999999999", "1e-999999999", "1.E+0_9999", "1e400", "1e-400"])
def test_a_number_beyond_a_float_is_refused_by_its_value(number):
    for given in ({"weights": {"a": number, "b": 1}}, {"split": {"train": 1, "test": number}}):
        with pytest.raises(UsageError, match="too large or too small") as error:
            Options(**given)
        assert number in str(error.value)


def test_the_numbers_that_the_refusal_offers_are_taken():
    weights = Options(weights="a=1e-300,b=1e300,c=1e00002").weights
    assert weights == {"a": 1e-300, "b": 1e300, "c": 100}


def test_a_split_name_may_be_as_long_as_the_names_of_its_files_allow():
    with pytest.raises(UsageError, match=f"'{'s' * 219}' has 219 characters.*at most 218"):
        Options(split={"train": 0.5, "s" * 219: 0.5})
    assert "s" * 218 in Options(split={"train": 0.5, "s" * 218: 0.5}).split
    assert len(index_name("s" * 218, 0, 0, 1).rpartition("/")[2]) == 255
