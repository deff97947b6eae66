"""Teach distilgpt2 to write digits, by a clipped policy gradient with an entropy bonus.

It needs the `torch` extra and transformers, and downloads the model (350 MB) once.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastsoftmax.torch import linear_scores

MODEL, PROMPT = "distilbert/distilgpt2", "The answer is"
TEMPERATURE, CLIP, ENTROPY_BONUS = 0.9, 0.2, 0.01


def score(model, tokens, n_prompt):
    """The scores of the tokens after the prompt, at the temperature that they were drawn at."""
    hidden = model.get_decoder()(tokens[:, :-1], use_cache=False).last_hidden_state
    target = tokens[:, 1:].clone()
    target[:, : n_prompt - 1] = -100
    return linear_scores(hidden, model.lm_head.weight, target, temperature=TEMPERATURE)


def policy_loss(scores, old_log_p, advantages):
    """PPO's clipped objective (Schulman et al., 2017), as a mean over the tokens that count."""
    ratio, counts = (scores.log_p - old_log_p).exp(), scores.argmax >= 0
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return -(gain + ENTROPY_BONUS * scores.entropy)[counts].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModelForCausalLM.from_pretrained(MODEL),
    )
    prompts = tokenizer([PROMPT] * 16, return_tensors="pt")
    n_prompt, optimiser = prompts.input_ids.shape[1], torch.optim.Adam(model.parameters(), 3e-5)
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "max_new_tokens": 8}
    for _ in range(steps):
        tokens = model.generate(**prompts, **sampling, pad_token_id=tokenizer.eos_token_id)
        texts = tokenizer.batch_decode(tokens[:, n_prompt:])
        rewards = torch.tensor([float(sum(map(str.isdigit, text))) for text in texts])
        advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-6))[:, None]
        with torch.no_grad():
            old = score(model, tokens, n_prompt)
        for _ in range(2):
            loss = policy_loss(score(model, tokens, n_prompt), old.log_p, advantages)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        entropy = old.entropy[old.argmax >= 0].mean()
        print(f"reward {rewards.mean():.2f}, entropy {entropy:.2f}, loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
