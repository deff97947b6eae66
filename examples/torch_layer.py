"""A network whose last layer and loss are one PyTorch operation, which never stores the logits."""

import torch

from fastsoftmax.torch import LinearCrossEntropyLoss

torch.manual_seed(0)
x = torch.randn(512, 4, dtype=torch.float64)
labels = (x[:, 0] * x[:, 1] > 0) + 2 * (x[:, 2] > 0)

body = torch.nn.Sequential(torch.nn.Linear(4, 32, dtype=x.dtype), torch.nn.Tanh())
head = LinearCrossEntropyLoss(32, 4, dtype=x.dtype)  # in place of a Linear and a CrossEntropyLoss
optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.05)
for _ in range(100):
    optimiser.zero_grad()
    head(body(x), labels).backward()
    optimiser.step()

print(f"accuracy: {(head.linear(body(x)).argmax(1) == labels).double().mean():.3f}")
hidden = body(x[:5]).detach().requires_grad_()
print("gradcheck:", torch.autograd.gradcheck(head, (hidden, labels[:5])))
