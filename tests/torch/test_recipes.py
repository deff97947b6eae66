"""The examples that train language models."""

import re
import runpy
import sys

import pytest
import torch

from ..helpers import ROOT

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

FusedTrainer = runpy.run_path(str(ROOT / "examples" / "language_model.py"))["FusedTrainer"]
SIZES = {"vocab_size": 97, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GROUPED = {"intermediate_size": 32, "num_key_value_heads": 1, "initializer_range": 0.5}
CONFIGS = {
    "gpt2": {},
    "gemma2": GROUPED | {"head_dim": 8, "final_logit_softcapping": 2.0},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 32},
    "cohere": GROUPED | {"logit_scale": 0.0625},
}


def small_model(name, dtype=torch.float32):
    torch.manual_seed(0)
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **tokens, **CONFIGS[name])
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def losses(kind, model, folder, **settings):
    """Of 20 steps on sequences of many lengths, some of which are all padding."""
    sequences = []
    for i in range(60):
        tokens, counts = (torch.arange(12) * 3 + i) % 97, torch.arange(12) < 1 + i % 12
        labels = torch.where(counts, tokens, -100)
        sequences.append({"input_ids": tokens, "attention_mask": counts.long(), "labels": labels})
    settings |= {"max_steps": 20, "learning_rate": 0.01, "per_device_train_batch_size": 3}
    settings |= {"logging_steps": 1, "save_strategy": "no", "use_cpu": True, "disable_tqdm": True}
    trainer = kind(model, transformers.TrainingArguments(folder, **settings), None, sequences)
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize(
    ("name", "dtype", "settings", "tolerance"),
    [
        ("gpt2", torch.float32, {"gradient_accumulation_steps": 3}, 1e-4),
        ("gpt2", torch.float32, {"label_smoothing_factor": 0.1}, 1e-4),
        ("gpt2", torch.float32, {"bf16": True}, 1e-2),
        ("gemma2", torch.float32, {"gradient_checkpointing": True}, 1e-4),
        ("gemma2", torch.bfloat16, {"gradient_accumulation_steps": 2}, 1e-2),
    ],
)
def test_twenty_steps_follow_the_stock_trainers_losses(name, dtype, settings, tolerance, tmp_path):
    theirs, ours = (
        losses(kind, small_model(name, dtype), tmp_path, **settings)
        for kind in (transformers.Trainer, FusedTrainer)
    )
    assert len(ours) == 20
    assert ours == pytest.approx(theirs, rel=tolerance)
    assert ours[-1] < 0.95 * ours[0]


def test_a_head_that_is_more_than_a_product_is_refused(tmp_path):
    class Adapted(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + x[..., :1] * self.weight[:, 0]

    model = small_model("gpt2")
    model.lm_head = Adapted(16, 97)
    with pytest.raises(TypeError, match=r"plain nn\.Linear"):
        losses(FusedTrainer, model, tmp_path)
    with pytest.raises(ValueError, match="scales or changes its logits"):
        losses(FusedTrainer, small_model("cohere"), tmp_path)


def test_a_model_that_does_not_shift_its_labels_is_refused(tmp_path):
    with pytest.raises(ValueError, match="the model's own loss is"):
        losses(FusedTrainer, small_model("bart"), tmp_path)


@pytest.fixture
def figures(monkeypatch, capsys):
    """Run an example on the real models, and give the numbers that it prints after a label."""
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("distilgpt2 cannot be downloaded")

    def run(name, label, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return list(map(float, re.findall(rf"{label} (-?[\d.]+)", capsys.readouterr().out)))

    return run


def test_the_trainers_agree_on_distilgpt2(figures):
    theirs, ours = figures("language_model", "mean loss", "--tokens=20", "--steps=2")
    assert ours == pytest.approx(theirs, 1e-3)


def test_the_policy_gradient_is_that_of_the_models_own_logits():
    recipe = runpy.run_path(str(ROOT / "examples" / "policy_gradient.py"))
    model, tokens = small_model("gpt2").eval(), torch.randint(97, (4, 9))
    advantages, old_log_p = torch.randn(4, 1), 0.3 * torch.randn(4, 8) - 4.6
    ours = recipe["policy_loss"](recipe["score"](model, tokens, 3), old_log_p, advantages)
    policy = torch.distributions.Categorical(logits=model(tokens).logits[:, 2:-1] / 0.9)
    ratio = (policy.log_prob(tokens[:, 3:]) - old_log_p[:, 2:]).exp()
    gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    theirs = -(gain + 0.01 * policy.entropy()).mean()
    grads = (torch.autograd.grad(loss, list(model.parameters())) for loss in (ours, theirs))
    torch.testing.assert_close(*grads)


def test_the_policy_gradient_example_runs_on_distilgpt2(figures):
    assert 2 < figures("policy_gradient", "entropy", "--steps=1")[0] < 7


def test_distillation_brings_the_student_closer(figures):
    before, after = figures("distillation", "divergence", "--tokens=24", "--steps=3")
    assert after < before
