"""Each library's best way to do each job.

A contender takes a job's arguments, prepares whatever it may keep between calls, and returns the
call to time. It raises `ImportError` or `NotImplementedError` if it cannot take part.
"""

import functools
import importlib
import os

import numpy as np

OURS, NAIVE = "fastsoftmax", "naive NumPy"
NO_SKIPPING = "FASTSOFTMAX_BENCH_STRICT"  # set by the check of the present commit, which has it all


def ours(name):
    """A public name. asv skips a benchmark that raises this error, as an old commit's would."""
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module("fastsoftmax"))
    except AttributeError as error:
        if os.environ.get(NO_SKIPPING):
            raise
        raise NotImplementedError(f"this commit has no {name}") from error


def n_threads():
    import numba

    return numba.get_num_threads()


def _torch():
    import torch

    torch.set_num_threads(n_threads())
    return torch


def _jitted(function, *arrays, **options):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, on_device = jax.jit(function, **options), [jax.numpy.asarray(a) for a in arrays]
    return lambda: jax.block_until_ready(compiled(*on_device))


# --- softmax, log_softmax and logsumexp: (name, x, axis, out)


def _array_ours(name, x, axis, out):
    function = ours(name)
    return (lambda: function(x, axis)) if out is None else (lambda: function(x, axis, out=out))


def _array_naive(name, x, axis, out):
    function = ours(f"reference.{name}")
    return lambda: function(x, axis)


def _array_scipy(name, x, axis, out):
    import scipy.special

    function = getattr(scipy.special, name)
    return lambda: function(x, axis)


def _array_torch(name, x, axis, out):
    torch = _torch()
    function, tensor = getattr(torch, name), torch.from_numpy(x)
    if x.size < 1000:  # entering inference mode would cost more than the call
        return lambda: function(tensor, axis)
    options = {} if out is None else {"out": torch.from_numpy(out)}
    return torch.inference_mode()(lambda: function(tensor, axis, **options))


def _array_jax(name, x, axis, out):
    import jax

    return _jitted(lambda x: getattr(jax.nn, name)(x, axis), x)


def _array_onnx(name, x, axis, out):
    import onnxruntime
    from onnx import helper

    if name == "logsumexp":
        node = helper.make_node("ReduceLogSumExp", ["x"], ["y"], axes=[axis], keepdims=0)
    else:
        node = helper.make_node(name.title().replace("_", ""), ["x"], ["y"], axis=axis)
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = (
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(
        helper.make_graph([node], name, *ends),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    if out is None:
        return lambda: session.run(None, {"x": x})[0]
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return lambda: session.run_with_iobinding(binding) or out


ARRAY_FUNCTION = {
    OURS: _array_ours,
    NAIVE: _array_naive,
    "SciPy": _array_scipy,
    "PyTorch": _array_torch,
    "JAX": _array_jax,
    "ONNX Runtime": _array_onnx,
}


# --- The gradient of the mean cross-entropy: (logits, y)


def _entropy_ours(logits, y):
    function, buffer = ours("cross_entropy_grad"), logits.copy()
    return lambda: function(buffer, y, out=buffer)


def _entropy_naive(logits, y):
    log_softmax, rows = ours("reference.log_softmax"), np.arange(len(y))

    def call():
        log_p = log_softmax(logits, 1)
        grad = np.exp(log_p)
        grad[rows, y] -= 1
        return -log_p[rows, y].mean(), grad / len(y)

    return call


def _torch_residuals(torch, logits, y, out=None):
    log_p = torch.log_softmax(logits, 1, out=out)
    loss = torch.nn.functional.nll_loss(log_p, y)
    log_p.exp_()[torch.arange(len(y)), y] -= 1
    return loss, log_p


def _entropy_torch(logits, y):
    torch = _torch()
    buffer, y = torch.from_numpy(logits.copy()), torch.from_numpy(y)

    @torch.inference_mode()
    def call():
        loss, residuals = _torch_residuals(torch, buffer, y, out=buffer)
        return loss, residuals.div_(len(y))

    return call


def _autograd(logits_of, y, *parameters):
    torch = _torch()
    y, parameters = torch.from_numpy(y), [torch.from_numpy(p).requires_grad_() for p in parameters]

    def call():
        loss = torch.nn.functional.cross_entropy(logits_of(*parameters), y)
        return loss.detach(), *torch.autograd.grad(loss, parameters)

    return call


def _jax_residuals(logits, y):
    import jax

    log_p = jax.nn.log_softmax(logits)
    targets = jax.nn.one_hot(y, logits.shape[1], dtype=logits.dtype)
    return _jax_loss(logits, y), (jax.numpy.exp(log_p) - targets) / len(y)


def _jax_loss(logits, y):
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()


CROSS_ENTROPY = {
    OURS: _entropy_ours,
    NAIVE: _entropy_naive,
    "PyTorch": _entropy_torch,
    "PyTorch autograd": lambda logits, y: _autograd(lambda z: z, y, logits),
    "JAX": lambda logits, y: _jitted(_jax_residuals, logits, y),
}


# --- loss_grad: (X, y, coef, intercept)


def _objective_sklearn(X, y, coef, intercept):
    from sklearn._loss import HalfMultinomialLoss
    from sklearn.linear_model._linear_loss import LinearModelLoss

    loss = LinearModelLoss(HalfMultinomialLoss(n_classes=len(coef)), fit_intercept=True)
    theta, y, threads = np.c_[coef, intercept], y.astype(X.dtype), n_threads()

    def call():
        value, gradient = loss.loss_gradient(theta, X, y, n_threads=threads)
        return value, gradient[:, :-1], gradient[:, -1]

    return call


def _objective_torch(*arrays):
    torch = _torch()
    X, y, coef, intercept = map(torch.from_numpy, arrays)

    @torch.inference_mode()
    def call():
        loss, residuals = _torch_residuals(torch, torch.addmm(intercept, X, coef.T), y)
        return loss, residuals.T @ X / len(y), residuals.mean(0)

    return call


def _objective_torch_autograd(X, y, coef, intercept):
    X = _torch().from_numpy(X)
    return _autograd(lambda coef, intercept: intercept.addmm(X, coef.T), y, coef, intercept)


def _objective_jax(*arrays):
    def by_hand(X, y, coef, intercept):
        loss, residuals = _jax_residuals(X @ coef.T + intercept, y)
        return loss, residuals.T @ X, residuals.sum(0)

    return _jitted(by_hand, *arrays)


def _objective_jax_autodiff(*arrays):
    import jax

    def automatic(X, y, coef, intercept):
        loss, grads = jax.value_and_grad(lambda w, b: _jax_loss(X @ w.T + b, y), (0, 1))(
            coef, intercept
        )
        return loss, *grads

    return _jitted(automatic, *arrays)


LOSS_GRAD = {
    OURS: lambda *arrays: functools.partial(ours("loss_grad"), *arrays),
    NAIVE: lambda *arrays: functools.partial(ours("reference.loss_grad"), *arrays),
    "scikit-learn": _objective_sklearn,
    "PyTorch": _objective_torch,
    "PyTorch autograd": _objective_torch_autograd,
    "JAX": _objective_jax,
    "JAX autodiff": _objective_jax_autodiff,
}


# --- softmax of one row with options: (x, options)


def _options_naive(x, options):
    temperature, mask = options.get("temperature"), options.get("where")

    def call():
        z = x if temperature is None else x / temperature
        z = z if mask is None else np.where(mask, z, -np.inf)
        exps = np.exp(z - z.max())
        return exps / exps.sum()

    return call


def _options_torch(x, options):
    torch = _torch()
    x, temperature = torch.from_numpy(x), options.get("temperature")
    hidden = torch.from_numpy(~options["where"]) if "where" in options else None

    def call():
        z = x if temperature is None else x / temperature
        return torch.softmax(z if hidden is None else z.masked_fill(hidden, -np.inf), 0)

    return call


WITH_OPTIONS = {
    OURS: lambda x, options: functools.partial(ours("softmax"), x, **options),
    NAIVE: _options_naive,
    "PyTorch": _options_torch,
}


# --- The 50 most probable entries of each row, and a draw from its top 90%: (logits)


def _top_k_naive(logits):
    log_softmax = ours("reference.log_softmax")

    def call():
        log_p = log_softmax(logits, 1)
        best = np.argpartition(logits, -50)[:, -50:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(logits, best, 1)), 1)
        return np.take_along_axis(log_p, best, 1), best

    return call


def _top_k_torch(logits):
    torch = _torch()
    logits = torch.from_numpy(logits)
    return torch.inference_mode()(lambda: logits.log_softmax(1).topk(50))


TOP_K = {
    OURS: lambda logits: functools.partial(ours("top_k"), logits, 50),
    NAIVE: _top_k_naive,
    "PyTorch": _top_k_torch,
}


def _sample_naive(logits):
    softmax, rng = ours("reference.softmax"), np.random.default_rng(0)

    def call():
        order = np.argsort(-logits)
        p = softmax(np.take_along_axis(logits, order, 1), 1)
        totals = np.where(p.cumsum(1) - p < 0.9, p, 0).cumsum(1)
        places = (totals < rng.random((len(p), 1)) * totals[:, -1:]).sum(1)
        return order[np.arange(len(p)), places]

    return call


def _sample_torch(logits):
    torch = _torch()
    logits = torch.from_numpy(logits)

    @torch.inference_mode()
    def call():
        p, order = logits.softmax(1).sort(descending=True)
        return order.gather(1, p.masked_fill_(p.cumsum(1) - p >= 0.9, 0).multinomial(1))[:, 0]

    return call


def _sample_ours(logits):
    return functools.partial(ours("sample"), logits, top_p=0.9, rng=np.random.default_rng(0))


SAMPLE = {OURS: _sample_ours, NAIVE: _sample_naive, "PyTorch": _sample_torch}


# --- Kernels that are compared with naive NumPy alone


def beside_naive(name, naive):
    """Our function or method of that name, and a `naive` one, on the same arguments."""
    return {
        OURS: lambda *args: functools.partial(ours(name), *args),
        NAIVE: lambda *args: functools.partial(naive, *args),
    }
