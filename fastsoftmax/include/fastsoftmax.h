/* The C interface of fastsoftmax.
 *
 * There is no library to link. Get each function's address from Python, with
 * fastsoftmax.cabi.function("softmax_f32").address, and cast it to the type of that name below.
 * It stays valid while the interpreter lives.
 *
 * The functions are serial, need no GIL, and may be called from many threads at once.
 * Matrices are row-major, and each is followed by its row stride in elements.
 * An output may be the very same matrix as the input of its shape, but may not otherwise overlap
 * an input. On an error the outputs are untouched.
 */
#ifndef FASTSOFTMAX_H
#define FASTSOFTMAX_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum fastsoftmax_status {
    FASTSOFTMAX_OK = 0,
    FASTSOFTMAX_BAD_SIZE = 1,     /* a size is negative, or a loss has no classes */
    FASTSOFTMAX_BAD_STRIDE = 2,   /* a row stride is less than the number of columns */
    FASTSOFTMAX_NULL_POINTER = 3, /* a required pointer is NULL */
    FASTSOFTMAX_BAD_LABEL = 4,    /* a label is not in 0 .. classes - 1 */
    FASTSOFTMAX_BAD_WEIGHT = 5,   /* a weight is negative or not finite */
    FASTSOFTMAX_OVERLAP = 6,      /* an output overlaps an input */
    FASTSOFTMAX_NO_MEMORY = 7     /* loss_grad could not allocate its scratch */
};

/* softmax and log_softmax of each row. */
typedef int32_t (*fastsoftmax_softmax_f32)(int64_t rows, int64_t columns, const float *x,
                                           int64_t ldx, float *out, int64_t ldout);
typedef int32_t (*fastsoftmax_softmax_f64)(int64_t rows, int64_t columns, const double *x,
                                           int64_t ldx, double *out, int64_t ldout);
typedef fastsoftmax_softmax_f32 fastsoftmax_log_softmax_f32;
typedef fastsoftmax_softmax_f64 fastsoftmax_log_softmax_f64;

/* logsumexp of each row. out has one element for each. */
typedef int32_t (*fastsoftmax_logsumexp_f32)(int64_t rows, int64_t columns, const float *x,
                                             int64_t ldx, float *out);
typedef int32_t (*fastsoftmax_logsumexp_f64)(int64_t rows, int64_t columns, const double *x,
                                             int64_t ldx, double *out);

/* The weighted mean cross-entropy, and its gradient with respect to the logits.
 * weights may be NULL. If they sum to 0, the loss is NaN and the gradient is 0. */
typedef int32_t (*fastsoftmax_cross_entropy_grad_f32)(
    int64_t rows, int64_t classes, const float *logits, int64_t ldlogits, const int64_t *labels,
    const float *weights, double *loss, float *grad, int64_t ldgrad);
typedef int32_t (*fastsoftmax_cross_entropy_grad_f64)(
    int64_t rows, int64_t classes, const double *logits, int64_t ldlogits, const int64_t *labels,
    const double *weights, double *loss, double *grad, int64_t ldgrad);

/* The same loss for the logits x * coef^T + intercept, and its gradient with respect to both.
 * x is rows by features, and coef is classes by features. intercept, weights and grad_intercept
 * may be NULL. The outputs are written last, so they may overlap the inputs in any way. */
typedef int32_t (*fastsoftmax_loss_grad_f32)(
    int64_t rows, int64_t features, int64_t classes, const float *x, int64_t ldx,
    const int64_t *labels, const float *coef, int64_t ldcoef, const float *intercept,
    const float *weights, double *loss, float *grad_coef, int64_t ldgrad, float *grad_intercept);
typedef int32_t (*fastsoftmax_loss_grad_f64)(
    int64_t rows, int64_t features, int64_t classes, const double *x, int64_t ldx,
    const int64_t *labels, const double *coef, int64_t ldcoef, const double *intercept,
    const double *weights, double *loss, double *grad_coef, int64_t ldgrad, double *grad_intercept);

#ifdef __cplusplus
}
#endif

#endif
