/* Generated programs whose allocations have the shapes of common real ones. The seed picks their sizes. */
#include "support/support.h"
#include "workload.h"

struct program {
    struct recorder recorder;
    uint64_t seed;
};

static size_t allocate_block(struct program *program, size_t bytes)
{
    return record_allocation(&program->recorder, bytes);
}

static void free_block(struct program *program, size_t slot)
{
    record_free(&program->recorder, slot);
}

static void free_blocks(struct program *program, const size_t *slots, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free_block(program, slots[i]);
}

/* The new block is made from the old one, so both are live for a moment. */
static void replace_block(struct program *program, size_t *slot, size_t bytes)
{
    size_t old = *slot;
    *slot = allocate_block(program, bytes);
    free_block(program, old);
}

static size_t get_random_between(struct program *program, size_t low, size_t high)
{
    return low + next_random(&program->seed) % (high - low + 1);
}

enum { LAYERS = 12, WEIGHTS = 6, ACTIVATIONS = 7 };

/* One batch: the forward pass keeps activations, and the backward pass trades them for gradients. */
static void train_on_batch(struct program *program, size_t width, size_t length, const size_t *weight_bytes)
{
    size_t hidden = 32 * length * width, scores = length * length * width / 2;
    const size_t activation_bytes[ACTIVATIONS] = {hidden, 32 * length, 3 * hidden, scores, hidden, 4 * hidden, hidden};
    size_t activations[LAYERS][ACTIVATIONS], gradients[LAYERS][WEIGHTS];

    for (size_t layer = 0; layer < LAYERS; layer++) {
        for (size_t i = 0; i < ACTIVATIONS; i++) {
            activations[layer][i] = allocate_block(program, activation_bytes[i]);
            if (i % 2)
                replace_block(program, &activations[layer][i], activation_bytes[i]);
        }
    }
    size_t upstream = allocate_block(program, 32 * length * 8000);
    for (size_t layer = LAYERS; layer--;) {
        for (size_t i = ACTIVATIONS; i--;) {
            replace_block(program, &upstream, activation_bytes[i]);
            if (i < WEIGHTS)
                gradients[layer][i] = allocate_block(program, weight_bytes[i]);
            free_block(program, activations[layer][i]);
        }
    }
    free_block(program, upstream);
    for (size_t layer = 0; layer < LAYERS; layer++)
        free_blocks(program, gradients[layer], WEIGHTS);
}

/* A transformer and its optimiser's state, trained on batches of varying length. */
static void training(struct program *program)
{
    size_t width = 128 * get_random_between(program, 3, 12), square = 4 * width * width;
    const size_t weight_bytes[WEIGHTS] = {4 * width, 3 * square, square, 4 * square, 16 * width, 4 * square};
    for (size_t i = 0; i < (size_t)3 * LAYERS * WEIGHTS; i++)
        allocate_block(program, weight_bytes[i % WEIGHTS]);
    for (int batch = 0; batch < 24; batch++)
        train_on_batch(program, width, 8 * get_random_between(program, 16, 96), weight_bytes);
}

/* Builds a multigrid hierarchy for a mesh, and iterates on it with short-lived vectors. */
static void solve_on_mesh(struct program *program, size_t unknowns)
{
    enum { MAX_LEVELS = 16 };
    size_t operators[MAX_LEVELS][3], level_unknowns[MAX_LEVELS], levels = 0;
    for (; unknowns > 100 && levels < MAX_LEVELS; unknowns /= get_random_between(program, 3, 6), levels++) {
        size_t entries = unknowns * get_random_between(program, 20, 30),
               triplets = allocate_block(program, 16 * entries);
        operators[levels][0] = allocate_block(program, 8 * entries);
        operators[levels][1] = allocate_block(program, 4 * entries);
        operators[levels][2] = allocate_block(program, 4 * unknowns + 4);
        level_unknowns[levels] = unknowns;
        free_block(program, triplets);
    }
    for (int iteration = 0; iteration < 12; iteration++) {
        size_t residuals[MAX_LEVELS];
        for (size_t level = 0; level < levels; level++) {
            residuals[level] = allocate_block(program, 8 * level_unknowns[level]);
            replace_block(program, &residuals[level], 8 * level_unknowns[level]);
            free_block(program, allocate_block(program, 8));
        }
        for (size_t level = levels; level--;)
            free_block(program, residuals[level]);
    }
    for (size_t level = 0; level < levels; level++)
        free_blocks(program, operators[level], 3);
}

/* A simulation whose adaptive mesh mostly grows, and which keeps a little from every time step. */
static void solver(struct program *program)
{
    enum { FIELDS = 9 };
    size_t fields[FIELDS], unknowns = get_random_between(program, 100000, 400000);
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = allocate_block(program, 8 * unknowns);
    for (int time_step = 0; time_step < 30; time_step++) {
        unknowns = unknowns * get_random_between(program, 85, 130) / 100;
        for (size_t i = 0; i < FIELDS; i++)
            replace_block(program, &fields[i], 8 * (1 + i % 3) * unknowns);
        solve_on_mesh(program, unknowns);
        allocate_block(program, unknowns / 50);
    }
}

/* A model serving requests that come and go at random, each with a buffer that grows until it ends. */
static void server(struct program *program)
{
    enum { REQUESTS = 64 };
    size_t buffers[REQUESTS], buffer_bytes[REQUESTS] = {0};
    for (int weight = 0; weight < 100; weight++)
        allocate_block(program, random_size(&program->seed, 4 * KIB, 128 * MIB));
    for (int turn = 0; turn < 4000; turn++) {
        size_t request = get_random_between(program, 0, REQUESTS - 1);
        size_t scratch = allocate_block(program, random_size(&program->seed, KIB, 32 * MIB));
        if (!buffer_bytes[request]) {
            buffer_bytes[request] = random_size(&program->seed, 256 * KIB, 64 * MIB);
            buffers[request] = allocate_block(program, buffer_bytes[request]);
        } else if (get_random_between(program, 0, 7)) {
            buffer_bytes[request] += 512 * KIB;
            replace_block(program, &buffers[request], buffer_bytes[request]);
        } else {
            buffer_bytes[request] = 0;
            free_block(program, buffers[request]);
        }
        free_block(program, scratch);
    }
}

/* Patches of a mesh that are refined and coarsened at random, each replaced by a copy of its new size. */
static void regridding(struct program *program)
{
    enum { PATCH_COUNT = 40 };
    size_t patches[PATCH_COUNT], patch_bytes[PATCH_COUNT];
    for (size_t i = 0; i < PATCH_COUNT; i++)
        patches[i] = allocate_block(program, patch_bytes[i] = random_size(&program->seed, 2 * MIB, 400 * MIB));
    for (int step = 0; step < 1500; step++) {
        size_t i = get_random_between(program, 0, PATCH_COUNT - 1);
        patch_bytes[i] = patch_bytes[i] / 100 * get_random_between(program, 85, 118);
        size_t flags = allocate_block(program, patch_bytes[i] / 8 + 1);
        replace_block(program, &patches[i], patch_bytes[i] + 1);
        free_block(program, flags);
    }
}

/* Prompts of random length, whose per-layer caches are copied to a longer block at each token. */
static void decoding(struct program *program)
{
    size_t token_bytes = 64 * KIB * get_random_between(program, 1, 6), caches[LAYERS];
    allocate_block(program, 256 * MIB * get_random_between(program, 1, 8));
    for (int prompt = 0; prompt < 6; prompt++) {
        size_t length = get_random_between(program, 50, 900);
        for (size_t layer = 0; layer < LAYERS; layer++) {
            size_t scores = allocate_block(program, length * length * 256);
            caches[layer] = allocate_block(program, length * token_bytes);
            free_block(program, scores);
        }
        for (size_t end = length + get_random_between(program, 20, 80); ++length < end;) {
            for (size_t layer = 0; layer < LAYERS; layer++)
                replace_block(program, &caches[layer], length * token_bytes);
        }
        free_blocks(program, caches, LAYERS);
    }
}

const char *const generated_shapes[] = {"training", "solver", "server", "regridding", "decoding", NULL};

struct workload generated_workload(const char *shape, uint64_t seed)
{
    static void (*const programs[])(struct program *) = {training, solver, server, regridding, decoding};
    struct program program = {.seed = seed};
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++)
        if (strcmp(shape, generated_shapes[i]) == 0)
            programs[i](&program);
    return finish_recording(&program.recorder);
}
