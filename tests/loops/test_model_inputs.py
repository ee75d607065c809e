"""What `planned` hands a model: its own keys, and a loss that packing and padding do not change."""

import peft
import pytest
import torch
import transformers

import preshuffle
from preshuffle import DataError, UsageError
from tests.loops.kinds import planned
from tests.loops.models import arguments, loss_one_by_one, tiny, tokenizer
from tests.rows import write_parquet
from tests.support import build

pytestmark = pytest.mark.slow

Trainer = preshuffle.planned(transformers.Trainer)
TWO = {"input_ids": [[7, 8, 9], [4, 5]]}


@pytest.fixture
def made(tmp_path):
    """Builds a table into one batch, in which the longest example comes first."""

    def make(table, name="out", **options):
        for seed in range(20):
            size = 1 if "pack" in options else 2
            settings = {"format": "parquet", "batch_size": size, "seed": seed, "overwrite": True}
            path = write_parquet(tmp_path / f"{name}.parquet", table | {"id": [1, 2]})
            build(path, tmp_path / name, **settings | options)
            if planned(tmp_path / name) == [[1, 2]]:
                return preshuffle.load(tmp_path / name)
        raise AssertionError("no seed keeps the order")

    return make


@pytest.fixture
def inputs_of(tmp_path):
    def first(data, model=None, collator=None, **settings):
        model = tiny() if model is None else model
        trainer = Trainer(model, arguments(tmp_path, **settings), collator, data)
        inputs = next(iter(trainer.get_train_dataloader()))
        return {name: x.tolist() if hasattr(x, "tolist") else x for name, x in inputs.items()}

    return first


def losses(model, folder, tmp_path):
    """For each batch: its loss as the model gets it, and that of its examples one by one."""
    loader = Trainer(model, arguments(tmp_path), None, preshuffle.load(folder))
    model.eval()
    for inputs, ids in zip(loader.get_train_dataloader(), planned(folder), strict=True):
        yield model(**inputs).loss.item(), loss_one_by_one(model, ids)


@pytest.mark.parametrize("kind", ["packed", "padded", "budgeted"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_llama_s_loss_is_that_of_the_examples_one_by_one(kinds, tmp_path, kind, attention):
    together, alone = zip(*losses(tiny(attention=attention), kinds / kind, tmp_path), strict=True)
    assert together == pytest.approx(alone, rel=1e-5)


def test_the_loss_would_show_pieces_that_attend_to_each_other(kinds, tmp_path):
    model, data = tiny().eval(), preshuffle.load(kinds / "packed")
    inputs = next(iter(Trainer(model, arguments(tmp_path), None, data).get_train_dataloader()))
    loss = model(inputs["input_ids"], labels=inputs["labels"]).loss.item()
    assert loss != pytest.approx(loss_one_by_one(model, planned(kinds / "packed")[0]), rel=1e-3)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "mistral", "qwen3", "gemma3_text", "olmo2"])
def test_other_decoders_keep_pieces_apart_too(kinds, tmp_path, kind):
    model = tiny(kind, sliding_window=4, pad_token_id=None)
    together, alone = zip(*losses(model, kinds / "packed", tmp_path), strict=True)
    assert together == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("kind", ["bloom", "mamba", "roberta", "lfm2"])
def test_a_model_that_mixes_pieces_is_refused_and_trains_unpacked(kinds, tmp_path, kind):
    mixers = {"layer_types": ["conv", "full_attention"]} if kind == "lfm2" else {}
    model = tiny(kind, "eager", is_decoder=True, **mixers)
    with pytest.raises(UsageError, match=r"not known to keep(.|\n)*Build without --pack"):
        list(losses(model, kinds / "packed", tmp_path))
    together, alone = zip(*losses(model, kinds / "budgeted", tmp_path), strict=True)
    assert together == pytest.approx(alone, rel=1e-4)


def test_packed_rows_come_with_all_that_keeps_pieces_apart(made, inputs_of):
    table = TWO | {"attention_mask": [[1, 1, 1], [1, 1]]}
    assert inputs_of(made(table, pack="input_ids,attention_mask", pack_length=7)) == {
        "input_ids": [[7, 8, 9, 4, 5, 0, 0]],
        "labels": [[-100, 8, 9, -100, 5, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1, 0, 1]],
        "use_cache": False,
        "cu_seq_lens_q": [0, 3, 5, 7],
        "cu_seq_lens_k": [0, 3, 5, 7],
        "max_length_q": 3,
        "max_length_k": 3,
    }


def test_unequal_lists_come_padded_with_a_mask(made, inputs_of):
    assert inputs_of(
        made(TWO | {"text": ["a", "b"], "turns": [[[1]], [[2, 3]]]}), tiny(pad_token_id=3)
    ) == {
        "input_ids": [[7, 8, 9], [4, 5, 3]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
        "labels": [[-100, 8, 9], [-100, 5, -100]],
    }


@pytest.mark.parametrize("mask", ["loss_mask", "completion_mask", "assistant_masks"])
def test_labels_are_made_with_any_mask(made, inputs_of, mask):
    table = TWO | {mask: [[False, False, True], [False, True]]}
    assert inputs_of(made(table))["labels"] == [[-100, -100, 9], [-100, 5, -100]]
    packed = made(table, "packed", pack=f"input_ids,{mask}", pack_length=6)
    assert inputs_of(packed)["labels"] == [[-100, -100, 9, -100, 5, -100]]


def test_stored_labels_bear_no_loss_on_padding_or_across_pieces(made, inputs_of):
    table = TWO | {"labels": [[7, -100, 9], [4, 5]]}
    assert inputs_of(made(table))["labels"] == [[-100, -100, 9], [-100, 5, -100]]
    packed = made(table, "packed", pack="input_ids,labels", pack_length=6)
    assert inputs_of(packed)["labels"] == [[-100, -100, 9, -100, 5, -100]]


def test_padding_that_was_stored_bears_no_loss(made, inputs_of):
    table = {"input_ids": [[7, 8, 9], [4, 5, 1]], "attention_mask": [[1, 1, 1], [1, 1, 0]]}
    assert inputs_of(made(table))["labels"] == [[-100, 8, 9], [-100, 5, -100]]


def test_the_tokens_that_the_build_counted_become_input_ids(made, inputs_of):
    data = made({"tokens": TWO["input_ids"]}, pack="tokens", pack_length=5)
    assert inputs_of(data)["input_ids"] == [[7, 8, 9, 4, 5]]


def test_a_classifier_gets_its_label_and_none_is_made_up(made, inputs_of):
    model = transformers.LlamaForSequenceClassification(tiny().config)
    assert inputs_of(made(TWO | {"label": [1, 0]}), model)["labels"] == [1, 0]
    assert "labels" not in inputs_of(made(TWO, "unlabelled"), model)


def test_an_encoder_and_a_decoder_get_lists_of_their_own_lengths(made, inputs_of):
    config = transformers.T5Config(vocab_size=16, d_model=8, d_ff=8, num_layers=1)
    model = transformers.T5ForConditionalGeneration(config)
    inputs = inputs_of(made(TWO | {"labels": [[3], [6, 7, 8]]}), model)
    assert inputs["labels"] == [[3, -100, -100], [6, 7, 8]]
    assert inputs["attention_mask"] == [[1, 1, 1], [1, 1, 0]]


class Around(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.llama = tiny()

    def forward(self, input_ids, labels=None, position_ids=None):
        return self.llama(input_ids, labels=labels, position_ids=position_ids)


class Passing(Around):
    def forward(self, input_ids, labels=None, **keywords):
        return self.llama(input_ids, labels=labels, **keywords)


class Dropping(Around):
    def forward(self, input_ids, labels=None, **keywords):
        return self.llama(input_ids, labels=labels)


def test_a_model_around_a_llama_must_pass_on_what_keeps_pieces_apart(kinds, tmp_path):
    def train(model):
        settings = arguments(tmp_path, max_steps=1)
        return Trainer(model, settings, None, preshuffle.load(kinds / "packed")).train()

    for model in (Around(), Dropping()):
        with pytest.raises(UsageError, match="take position_ids and use_cache, and pass them on"):
            train(model)
        assert torch.equal(model.llama.lm_head.weight, tiny().lm_head.weight)
    alone = loss_one_by_one(tiny(), planned(kinds / "packed")[0])
    assert train(Passing()).training_loss == pytest.approx(alone, rel=1e-5)


def test_a_model_around_another_gets_the_labels_that_suit_that_one(made, inputs_of):
    model = Passing()
    labels = inputs_of(made(TWO | {"label": [1, 0]}), model)["labels"]
    assert labels == [[-100, 8, 9], [-100, 5, -100]]
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8, "vocab_size": 16}
    model.llama = transformers.BertForMaskedLM(transformers.BertConfig(**sizes))
    assert "labels" not in inputs_of(made(TWO, "unlabelled"), model)


def test_a_subclass_that_passes_all_on_takes_what_its_base_class_takes(kinds, tmp_path):
    class Watched(transformers.LlamaForCausalLM):
        def forward(self, *arguments, **keywords):
            return super().forward(*arguments, **keywords)

    together, alone = zip(*losses(Watched(tiny().config), kinds / "packed", tmp_path), strict=True)
    assert together == pytest.approx(alone, rel=1e-5)


def test_lora_keeps_pieces_apart_and_prompt_tuning_is_refused(kinds, tmp_path):
    lora = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(tiny(), lora)
    together, alone = zip(*losses(model, kinds / "packed", tmp_path), strict=True)
    assert together == pytest.approx(alone, rel=1e-5)
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(UsageError, match="under prompt tuning is not known to keep"):
        list(losses(peft.get_peft_model(tiny(), prompt), kinds / "packed", tmp_path))


def test_a_model_that_names_objects_gets_them(made, inputs_of):
    class Reading(torch.nn.Module):
        def forward(self, input_ids, turns):
            pass

    inputs = inputs_of(made(TWO | {"turns": [[[1]], [[2, 3]]]}), Reading())
    assert inputs == {"input_ids": [[7, 8, 9], [4, 5, 0]], "turns": [[[1]], [[2, 3]]]}


def test_a_mask_holds_beside_stored_labels(made, inputs_of):
    table = TWO | {"labels": TWO["input_ids"], "loss_mask": [[0, 0, 1], [0, 1]]}
    assert inputs_of(made(table))["labels"] == [[-100, -100, 9], [-100, 5, -100]]


def test_a_mask_of_another_name_is_not_passed_over(made, inputs_of):
    with pytest.raises(UsageError, match="Nothing would use 'assistant_mask'"):
        inputs_of(made(TWO | {"assistant_mask": [[0, 0, 1], [0, 1]]}))


def test_a_column_of_lengths_is_not_taken_for_tokens(made, inputs_of):
    table = {"tokens": TWO["input_ids"], "length": [3, 2]}
    with pytest.raises(UsageError, match="names none of the features"):
        inputs_of(made(table, length_by="length"))


def test_labels_that_are_text_are_refused_or_go_to_a_collator(made, inputs_of):
    def collate(examples):
        return {"labels": torch.tensor([example["label"] == b"b" for example in examples])}

    model = transformers.LlamaForSequenceClassification(tiny().config)
    data = made(TWO | {"label": ["a", "b"]})
    with pytest.raises(UsageError, match="The labels are text"):
        inputs_of(data, model)
    assert inputs_of(data, model, collate) == {"labels": [False, True]}


def test_a_classifier_whose_tokenizer_pads_on_the_left_is_padded_so(made, inputs_of):
    model, words = transformers.LlamaForSequenceClassification(tiny().config), tokenizer()
    words.padding_side = "left"
    collator = transformers.DataCollatorWithPadding(words)
    inputs = inputs_of(made(TWO | {"label": [1, 0]}), model, collator)
    assert (inputs["input_ids"], inputs["labels"]) == ([[7, 8, 9], [1, 4, 5]], [1, 0])


def test_a_text_s_class_is_not_taken_for_the_labels_of_its_tokens(made, inputs_of):
    assert inputs_of(made(TWO | {"label": [1, 0]}))["labels"] == [[-100, 8, 9], [-100, 5, -100]]
    with pytest.raises(UsageError, match="'labels' has a value for each piece"):
        inputs_of(made(TWO | {"labels": [1, 0]}, "packed", pack="input_ids", pack_length=7))


def test_a_mask_of_another_length_is_refused(made, inputs_of):
    with pytest.raises(DataError, match="Example 1 of step 0 has a 'loss_mask' that is not as"):
        inputs_of(made(TWO | {"loss_mask": [[0, 1, 1], [1]]}))


def test_text_that_was_not_tokenised_is_refused(made, inputs_of):
    with pytest.raises(UsageError, match=r"names none of the features(.|\n)*--map"):
        inputs_of(made({"text": ["a", "b"]}))


def test_a_collator_gets_the_examples_of_one_batch(made, inputs_of):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    inputs = inputs_of(made(TWO), collator=collator)
    assert inputs["input_ids"] == [[7, 8, 9], [4, 5, 1]]
    assert inputs["labels"] == [[7, 8, 9], [4, 5, -100]]


@pytest.mark.parametrize(("kind", "fault"), [("packed", "packed rows"), ("padded", "'loss_mask'")])
def test_a_collator_that_would_spoil_the_loss_is_refused(kinds, inputs_of, kind, fault):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    data = preshuffle.load(kinds / kind)
    with pytest.raises(UsageError, match=f"what to do with {fault}.\nLeave it out"):
        inputs_of(data, collator=collator, remove_unused_columns=False)


def test_a_collator_that_picks_one_example_is_refused(made, inputs_of):
    with pytest.raises(UsageError, match="did not return a dict with tensors"):
        inputs_of(made(TWO), collator=lambda examples: examples[0])
