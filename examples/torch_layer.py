"""A linear layer and its cross-entropy as one PyTorch operation, which never stores the logits."""

import torch

import fastsoftmax as fs


class LinearCrossEntropy(torch.autograd.Function):
    """`cross_entropy(linear(x, weight, bias), labels)`, for float32 or float64 CPU tensors."""

    @staticmethod
    def forward(ctx, x, weight, bias, labels):
        grad_x = torch.empty_like(x)
        arrays = (tensor.detach().numpy() for tensor in (x, labels, weight, bias))
        loss, grad_weight, grad_bias = fs.loss_grad(*arrays, grad_X=grad_x.numpy())
        ctx.save_for_backward(grad_x, torch.from_numpy(grad_weight), torch.from_numpy(grad_bias))
        return x.new_tensor(loss)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad_loss):
        return *(grad_loss * grad for grad in ctx.saved_tensors), None


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(20, 6), (4, 6), (4,)]
    ]
    print(
        "gradcheck:",
        torch.autograd.gradcheck(LinearCrossEntropy.apply, (*inputs, torch.randint(4, (20,)))),
    )
