/* Calls the kernels from several native threads. c_caller.py builds it and hands it the pointers. */
#include <math.h>
#include <pthread.h>
#include <stddef.h>

#include <fastsoftmax.h>

enum { THREADS = 4, REPEATS = 1000 };

struct kernels {
    fastsoftmax_softmax_f32 softmax;
    fastsoftmax_log_softmax_f64 log_softmax;
    fastsoftmax_logsumexp_f64 logsumexp;
    fastsoftmax_cross_entropy_grad_f32 cross_entropy_grad;
    fastsoftmax_loss_grad_f64 loss_grad;
};

struct job {
    const struct kernels *call;
    int failures;
};

static int differs(double a, double b) { return !(fabs(a - b) < 1e-6); }

static void *work(void *argument) {
    struct job *job = argument;
    const struct kernels *call = job->call;
    const int64_t labels[1] = {1}, bad_labels[1] = {2};
    for (int i = 0; i < REPEATS; i++) {
        /* The logits 0 and log(3) have the probabilities 1/4 and 3/4. */
        const float single[2] = {0, logf(3)};
        const double logits[2] = {0, log(3)}, x[1] = {1};
        float p[2];
        double out[2], loss;

        job->failures += call->softmax(1, 2, single, 2, p, 2) || differs(p[1], 0.75);
        job->failures += call->log_softmax(1, 2, logits, 2, out, 2) || differs(out[0], -log(4));
        job->failures += call->logsumexp(1, 2, logits, 2, out) || differs(out[0], log(4));
        job->failures += call->cross_entropy_grad(1, 2, single, 2, labels, NULL, &loss, p, 2) ||
                         differs(loss, -log(0.75)) || differs(p[0], 0.25);
        job->failures += call->loss_grad(1, 1, 2, x, 1, labels, logits, 1, NULL, NULL, &loss, out,
                                         1, NULL) ||
                         differs(loss, -log(0.75)) || differs(out[1], -0.25);
        job->failures += call->cross_entropy_grad(1, 2, single, 2, bad_labels, NULL, &loss, p, 2) !=
                         FASTSOFTMAX_BAD_LABEL;
    }
    return NULL;
}

/* Returns how many calls gave a wrong answer, counting a thread that did not start as one. */
int run(const struct kernels *call) {
    pthread_t threads[THREADS];
    struct job jobs[THREADS];
    int started = 0;
    for (; started < THREADS; started++) {
        jobs[started] = (struct job){call, 0};
        if (pthread_create(&threads[started], NULL, work, &jobs[started])) break;
    }
    int failures = THREADS - started;
    for (int i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
        failures += jobs[i].failures;
    }
    return failures;
}
