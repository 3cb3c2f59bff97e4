/* Tracks a drifting linear model. Each step takes a window of the samples, of a different length each time, and fits
 * the model to it by least squares, with conjugate gradients. The true model is known, so every answer is checked.
 *
 *   solver          frees all that it takes
 *   solver --leak   forgets one block at each step */
#include "helper.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FEATURES = 32, OUTPUTS = 4, SAMPLES = 24000, STEPS = 12, MAX_ITERATIONS = 30 };
static const float TOLERANCE = 1e-3f;

static bool leak;

/* The same numbers in [-1, 1) at every run. */
static void fill_at_random(float *block, size_t count)
{
    static uint64_t state = 1;
    static float values[FEATURES * SAMPLES];
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        values[i] = (float)(state >> 40) / (1 << 23) - 1;
    }
    check(vram_copy(block, values, count * sizeof *values));
}

/* Improves `model` until transpose(window) model is closest to `targets`. Returns the number of iterations. */
static int fit(float *model, const float *window, size_t length, const float *targets)
{
    float *residual, *gradient, *direction;
    check(vram_tag_push("solver"));
    check(vram_malloc_matrix(&residual, length, OUTPUTS, VRAM_FLOAT));
    check(vram_malloc_matrix(&gradient, FEATURES, OUTPUTS, VRAM_FLOAT));
    multiply_transposed(residual, window, model);
    combine(-1, residual, 1, targets);
    multiply(gradient, window, residual);
    check(vram_copy_to(&direction, gradient, NULL));

    float slope = sum_of_squares(gradient), flat = slope * 1e-8f;
    int iterations = 0;
    for (; slope > flat && iterations < MAX_ITERATIONS; iterations++) {
        float *change;
        check(vram_malloc_matrix(&change, length, OUTPUTS, VRAM_FLOAT));
        multiply_transposed(change, window, direction);
        float distance = slope / sum_of_squares(change), previous_slope = slope;
        combine(1, model, distance, direction);
        combine(1, residual, -distance, change);
        check(vram_free(change));

        multiply(gradient, window, residual);
        slope = sum_of_squares(gradient);
        combine(slope / previous_slope, direction, 1, gradient);
    }

    check(vram_free(direction));
    check(vram_free(gradient));
    if (!leak)
        check(vram_free(residual));
    check(vram_tag_pop());
    return iterations;
}

/* Returns the fitted model's error, relative to the true one. */
static float run_step(float *model, const float *samples, size_t length, int *iterations)
{
    float *window, *truth, *targets;
    check(vram_tag_push("window"));
    check(vram_malloc_matrix(&window, FEATURES, length, VRAM_FLOAT));
    check(vram_malloc_matrix(&truth, FEATURES, OUTPUTS, VRAM_FLOAT));
    check(vram_malloc_matrix(&targets, length, OUTPUTS, VRAM_FLOAT));
    check(vram_tag_pop());
    check(vram_copy(window, samples + (SAMPLES - length) * FEATURES, length * FEATURES * sizeof *window));
    fill_at_random(truth, (size_t)FEATURES * OUTPUTS);
    multiply_transposed(targets, window, truth);

    *iterations += fit(model, window, length, targets);

    float size = sum_of_squares(truth);
    combine(1, truth, -1, model);
    float error = sqrtf(sum_of_squares(truth) / size);
    check(vram_free(targets));
    check(vram_free(truth));
    check(vram_free(window));
    return error;
}

int main(int argc, char **argv)
{
    static const size_t lengths[STEPS] = {2000, 4500, 9000, 6000, 14000, 23000, 17000, 8000, 3000, 11000, 5000, 2500};
    leak = argc == 2 && strcmp(argv[1], "--leak") == 0;
    if (argc > 1 && !leak) {
        fputs("Usage: solver [--leak]\n", stderr);
        return 2;
    }

    float *samples, *model;
    vram_request zeros = {.rows = FEATURES, .cols = OUTPUTS, .type = VRAM_FLOAT, .tag = "model", .flags = VRAM_ZERO};
    check(vram_allocate(&model, &zeros));
    check(vram_tag_push("samples"));
    check(vram_malloc_matrix(&samples, FEATURES, SAMPLES, VRAM_FLOAT));
    check(vram_tag_pop());
    fill_at_random(samples, (size_t)FEATURES * SAMPLES);

    int iterations = 0, wrong = 0;
    float worst = 0;
    for (int step = 0; step < STEPS; step++) {
        check(vram_mark("step"));
        float error = run_step(model, samples, lengths[step], &iterations);
        wrong += !(error < TOLERANCE); /* NaN is wrong too */
        worst = fmaxf(worst, error);
    }
    printf("%d of %d fits are correct on %s: %d iterations, worst relative error %.1e\n", STEPS - wrong, STEPS,
           device_name_of(model), iterations, worst);

    check(vram_free(model));
    check(vram_free(samples));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
