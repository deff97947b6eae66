"""The forward pass of a hidden Markov model, with fs.logsumexp inside @njit."""

import numpy as np
from numba import njit, prange

import fastsoftmax as fs


@njit
def log_likelihood(log_start, log_transition, log_emission, symbols):
    alpha = log_start + log_emission[symbols[0]]
    reached = np.empty_like(alpha)
    for symbol in symbols[1:]:
        # For each state j, the sum over i of alpha[i] * transition[i, j].
        fs.logsumexp(log_transition, axis=0, offset=alpha[:, None], out=reached)
        for j in range(len(alpha)):
            alpha[j] = reached[j] + log_emission[symbol, j]
    return fs.logsumexp(alpha)


@njit(parallel=True)
def log_likelihoods(log_start, log_transition, log_emission, sequences):
    results = np.empty(len(sequences))
    for i in prange(len(sequences)):
        results[i] = log_likelihood(log_start, log_transition, log_emission, sequences[i])
    return results


rng = np.random.default_rng(0)
n_states, n_symbols, length = 20, 2, 10
log_start = fs.log_softmax(rng.normal(size=n_states))
log_transition = fs.log_softmax(rng.normal(size=(n_states, n_states)), axis=1)
log_emission = fs.log_softmax(rng.normal(size=(n_symbols, n_states)), axis=0)

every_sequence = np.array(list(np.ndindex((n_symbols,) * length)))
results = log_likelihoods(log_start, log_transition, log_emission, every_sequence)
print(f"total probability of all {len(results)} sequences: {np.exp(results).sum():.9f}")
