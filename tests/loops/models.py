"""Models that write down what they are given, and the settings to train them quickly."""

import tokenizers
import torch
import transformers

from tests.loops.kinds import VOCABULARY, chats, ids_in


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id, position_ids=None, return_loss=True):
        if self.training:
            self.seen.append(ids_in(id))
        return {"loss": (self.weight * id).mean(), "logits": id}


def tiny(kind="llama", attention="sdpa", **settings):
    """Its weights are large, so that attention to another piece changes the loss by much."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCABULARY, initializer_range=0.3, **sizes | heads | settings
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def tokenizer():
    words = tokenizers.models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="1", eos_token="2"
    )


def watch(model):
    """Gives a list that fills with the examples of each training step, known by their tokens."""
    by_tokens = dict(zip(map(tuple, chats()["input_ids"]), chats()["id"], strict=True))
    seen = []

    def note(module, arguments, inputs):
        if not module.training:
            return
        tokens, mask = inputs["input_ids"], inputs.get("attention_mask")
        if mask is None:
            starts = (inputs["position_ids"].flatten() == 0).nonzero().flatten()
            pieces = [x for x in tokens.flatten().tensor_split(starts[1:]) if x.any()]
        else:
            pieces = [row[is_token == 1] for row, is_token in zip(tokens, mask, strict=True)]
        seen.append([by_tokens[tuple(piece.tolist())] for piece in pieces])

    model.register_forward_pre_hook(note, with_kwargs=True)
    return seen


@torch.no_grad()
def loss_one_by_one(model, ids):
    """The mean over the answers' tokens, with no padding, no packing and no code of ours."""
    total, count, examples = 0.0, 0, chats()
    for number in ids:
        tokens = torch.tensor(examples["input_ids"][number - 1])
        is_answer = torch.tensor(examples["loss_mask"][number - 1][1:]) == 1
        logits = model(tokens[None]).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
        total, count = total + losses[is_answer].sum().item(), count + is_answer.sum().item()
    return total / count


def arguments(folder, kind=transformers.TrainingArguments, **settings):
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True}
    usual = {"num_train_epochs": 2, "save_strategy": "no", "gradient_checkpointing": False}
    return kind(str(folder), **quiet | usual | settings)
