"""Training steps whose allocations do not depend on data, so kernels that do nothing leave them as on a GPU."""

import torch  # type: ignore[import]
from torch import nn  # type: ignore[import]


def create_training_step(layers=6, width=512, tokens=512, batch=8, words=32000, mixed=True, capturable=False):
    """Returns a function that makes one step of a language model with AdamW, and returns the loss."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        blocks = (nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True, norm_first=True)
                  for _ in range(layers))
        model = nn.Sequential(nn.Linear(64, width), *blocks, nn.LayerNorm(width), nn.Linear(width, words))
        inputs, targets = torch.randn(batch, tokens, 64), torch.randint(words, (batch * tokens,))
    optimizer = torch.optim.AdamW(model.parameters(), capturable=capturable)

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
            loss = nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step
