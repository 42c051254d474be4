"""PyTorch: training steps of a small transformer, with a new sequence length at each."""

import torch
from torch import nn

WORDS, WIDTH, BATCH = 4_000, 64, 16
torch.manual_seed(1)
layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH), nn.TransformerEncoder(layer, 2), nn.Linear(WIDTH, WORDS)
)

for step in range(14):
    tokens = torch.randint(WORDS, (BATCH, 48 + step * 37 % 128))
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    model.zero_grad()
    loss.backward()
    # By hand, since importing torch.optim's dependencies takes as long as the training.
    with torch.no_grad():
        for weights in model.parameters():
            assert weights.grad is not None
            weights -= 0.5 * weights.grad
    # Few digits, because a block's alignment may change the order of a vectorised sum.
    print(f"{loss.item():.2f}")
