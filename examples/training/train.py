"""Trains a small transformer on the bytes of this file. Every layer is a spec, and its gradient is derived.

The same model learns beside it in PyTorch, from the same weights and batches. With no GPU, it runs on the simulator.
"""

import argparse
from pathlib import Path

import kernloom
import torch
import torch.nn.functional as F

HEAD, BYTES = 32, 256
kernels = kernloom.load(Path(__file__).with_name("model.yaml"))


def generated(weights, layers, tokens, targets):
    x = kernels.embed(tokens, weights["table"], weights["positions"])
    batch, length, width = x.shape

    def normed(x, gain):
        return kernels.norm(x.view(batch, length, width), gain).flatten(0, 1)

    x = x.flatten(0, 1)
    for layer in layers:
        qkv = kernels.project(normed(x, layer["gain1"]), layer["qkv"])
        mixed = kernels.attend(qkv.view(batch, length, 3, -1, HEAD))
        x = kernels.project(mixed.view(-1, width), layer["out"], x)
        hidden = kernels.gate(normed(x, layer["gain2"]), layer["gate"], layer["up"])
        x = kernels.project(hidden, layer["down"], x)
    return kernels.loss(normed(x, weights["gain"]), weights["head"], targets.flatten())


def in_pytorch(weights, layers, tokens, targets):
    def normed(x, gain):
        return F.rms_norm(x, gain.shape, gain, 1e-5)

    x = weights["table"][tokens] + weights["positions"]
    for layer in layers:
        qkv = F.linear(normed(x, layer["gain1"]), layer["qkv"]).unflatten(-1, (3, -1, HEAD))
        mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), layer["out"])
        h = normed(x, layer["gain2"])
        x = x + F.linear(F.silu(F.linear(h, layer["gate"])) * F.linear(h, layer["up"]), layer["down"])
    logits = F.linear(normed(x, weights["gain"]), weights["head"])
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


class Learner:
    """Keeps its weights in f32, and computes with them in bf16."""

    def __init__(self, model, width, length, depth):
        random = torch.Generator("cpu").manual_seed(0)

        def parameters(**shapes):
            drawn = {name: torch.randn(shape, generator=random, device="cpu") for name, shape in shapes.items()}
            scaled = {name: 1 + each / 10 if each.dim() == 1 else each / 20 for name, each in drawn.items()}
            return {name: each.to(torch.get_default_device()).requires_grad_() for name, each in scaled.items()}

        wide = 3 * width, width
        self.model = model
        self.groups = [parameters(table=(BYTES, width), positions=(length, width), gain=width, head=(BYTES, width))]
        for _ in range(depth):
            attention = parameters(gain1=width, qkv=wide, out=(width, width))
            self.groups.append(attention | parameters(gain2=width, gate=wide, up=wide, down=wide[::-1]))
        self.optimiser = torch.optim.AdamW([each for group in self.groups for each in group.values()], lr=1e-3)

    def step(self, tokens, targets):
        weights, *layers = ({name: each.bfloat16() for name, each in group.items()} for group in self.groups)
        loss = self.model(weights, layers, tokens, targets)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"steps": 100, "batch": 16, "length": 128, "width": 128, "depth": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    windows = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, options.length + 1, 1)
    learners = [Learner(model, options.width, options.length, options.depth) for model in (generated, in_pytorch)]
    print("step  generated  PyTorch")
    for step in range(options.steps):
        batch = windows[torch.randint(len(windows), (options.batch,))]
        ours, theirs = (learner.step(batch[:, :-1], batch[:, 1:]) for learner in learners)
        print(f"{step:4}  {ours:9.4f}  {theirs:7.4f}")
        assert abs(ours - theirs) < 0.02 * theirs, "the losses have parted"


if __name__ == "__main__":
    main()
