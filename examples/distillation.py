"""Distil gpt2 into distilgpt2 on some of Python's manual, without holding either one's logits.

It needs the `torch` extra and transformers, and downloads the models (900 MB) once.
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastsoftmax.torch import linear_kl_div

STUDENT, TEACHER, TEMPERATURE = "distilbert/distilgpt2", "openai-community/gpt2", 2.0


def distillation_loss(student, teacher, batch):
    """The factor keeps the gradient's size as the temperature changes (Hinton et al., 2015)."""
    with torch.no_grad():
        teacher_hidden = teacher.get_decoder()(**batch, use_cache=False).last_hidden_state
    return TEMPERATURE**2 * linear_kl_div(
        student.get_decoder()(**batch, use_cache=False).last_hidden_state,
        student.lm_head.weight,
        teacher_hidden,
        teacher.lm_head.weight,
        temperature=TEMPERATURE,
        where=batch["attention_mask"].bool(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128, help="at most, in each paragraph")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    student, teacher = map(AutoModelForCausalLM.from_pretrained, (STUDENT, TEACHER))
    tokenizer = AutoTokenizer.from_pretrained(STUDENT, pad_token="<|endoftext|>")
    paragraphs = [" ".join(p.split()) for p in topics["types"].split("\n\n") if len(p) > 200]
    shape = {"padding": True, "truncation": True, "max_length": arguments.tokens}
    held_out, *batches = (
        tokenizer(paragraphs[i : i + 4], **shape, return_tensors="pt")
        for i in range(0, len(paragraphs), 4)
    )

    @torch.no_grad()
    def report():
        print(f"held-out divergence {distillation_loss(student, teacher, held_out):.4f}")

    report()
    optimiser = torch.optim.Adam(student.parameters(), 2e-5)
    for batch in batches[: arguments.steps]:
        distillation_loss(student, teacher, batch).backward()
        optimiser.step()
        optimiser.zero_grad()
    report()


if __name__ == "__main__":
    main()
