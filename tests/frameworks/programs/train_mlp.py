"""train_mlp.py leaking|healthy|variable: 20 steps. The first keeps each validation loss with its graph, 40 MiB a step."""

import random
import sys

import torch  # type: ignore[import]


def train(mode: str) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    generator, losses = random.Random(5), []
    for _ in range(40 if mode == "variable" else 20):
        row_count = generator.randrange(256, 9000) if mode == "variable" else 4096
        model(torch.ones(row_count, 1024, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        validation_loss = model(torch.ones(1024, 1024, device="cuda")).square().mean()
        losses.append(validation_loss if mode == "leaking" else validation_loss.item())


if __name__ == "__main__":
    train(sys.argv[1])
