"""Fine-tune a causal language model with Hugging Face's `Trainer` and the fused output layer.

Copy `FusedTrainer` into your own code. The rest runs it beside the stock trainer. It needs the
`torch` extra, transformers and accelerate, and downloads distilgpt2 (350 MB) once.
"""

import argparse
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

from fastsoftmax.torch import linear_cross_entropy

IGNORED = -100


class FusedTrainer(transformers.Trainer):
    """A `Trainer` whose training steps never hold all the logits."""

    loss_is_checked = False

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if return_outputs or self.compute_loss_func:  # which need the logits
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        batch, inputs = inputs, dict(inputs)
        labels, target = inputs.pop("labels"), inputs.pop("shift_labels", None)
        if target is None:  # each position predicts the next token
            target = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        if not self.loss_is_checked and (target != IGNORED).any():
            check_loss(model, batch, target)
            self.loss_is_checked = True

        hidden, head, softcap = output_layer(model, self.model, inputs)
        loss = linear_cross_entropy(
            hidden,
            head.weight,
            target,
            linear_bias=head.bias,
            reduction="mean" if num_items_in_batch is None else "sum",
            label_smoothing=self.args.label_smoothing_factor,
            softcap=softcap,
            loss_dtype=torch.float32,
        )
        if num_items_in_batch is None:
            return loss
        # That counts the tokens of all the accumulated batches, and perhaps of all the processes.
        n_processes = self.args.world_size if self.args.average_tokens_across_devices else 1
        return loss * n_processes / num_items_in_batch


def check_loss(model, batch, target):
    """Some models do not shift their labels, or add a term. Only this one batch has all logits."""
    with torch.no_grad(), torch.random.fork_rng():
        outputs = model(**batch, use_cache=False)
    logits = outputs.logits.flatten(0, 1).to(outputs.loss.dtype)
    ours = torch.nn.functional.cross_entropy(logits, target.flatten(), ignore_index=IGNORED)
    if not torch.isclose(ours, outputs.loss, rtol=1e-5):
        raise ValueError(
            f"the model's own loss is {outputs.loss:.6f}, but that of the next tokens is "
            f"{ours:.6f}: use the stock Trainer, or pass the model's targets as shift_labels"
        )


def output_layer(wrapped, model, inputs):
    """The last hidden states, the head and its soft cap, if those alone make the model's logits."""
    head, states = model.get_output_embeddings(), []
    if type(head) is not torch.nn.Linear:
        raise TypeError(f"the head is a {type(head).__name__}, but must be a plain nn.Linear")
    with model.get_decoder().register_forward_hook(lambda _, __, out: states.append(out[0])):
        outputs = wrapped(**inputs, logits_to_keep=1, use_cache=False)
    if outputs.get("aux_loss") is not None:
        raise ValueError("the model has an auxiliary loss, which this recipe would leave out")

    # The model has made the last position's logits, so those can be checked at every step.
    hidden = states[-1]
    softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    with torch.no_grad():
        logits = torch.nn.functional.linear(hidden[:, -1].to(head.weight), head.weight, head.bias)
        logits = softcap * torch.tanh(logits / softcap) if softcap else logits
        if (logits - outputs.logits[:, -1]).norm() > 0.02 * logits.norm():
            raise ValueError("the model scales or changes its logits in a way that this leaves out")
    return hidden, head, softcap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a file; else some of Python's manual")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--tokens", type=int, default=256, help="in each sequence")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()

    text = arguments.text.read_text("utf-8") if arguments.text else topics["types"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens = torch.tensor(tokenizer(" ".join(text.split()), verbose=False).input_ids)
    sequences = [{"input_ids": part.tolist()} for part in tokens.split(arguments.tokens)]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)

    for kind in transformers.Trainer, FusedTrainer:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=arguments.dtype
        )
        with tempfile.TemporaryDirectory() as folder:
            settings = transformers.TrainingArguments(
                folder,
                max_steps=arguments.steps,
                per_device_train_batch_size=2,
                save_strategy="no",
                disable_tqdm=True,
                use_cpu=True,
            )
            result = kind(model, settings, collator, sequences).train()
        print(f"{kind.__name__}: mean loss {result.training_loss:.4f}")


if __name__ == "__main__":
    main()
