#include "readers/torch/pickle.h"
#include "readers/bytes/parts.h"

#include "readers/bounds.h"
#include "readers/intern.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdlib.h>

enum action {
    UNKNOWN_CODE,
    SKIP,
    STOP,
    MARK,
    OTHER,
    CONSTANT,
    INTEGER,
    LONG,
    STRING,
    BYTES,
    CONTAINER,
    TUPLE,
    EXTEND,
    MEMOIZE,
    PUT,
    GET,
    EXECUTE,
};

enum { TO_MARK = -1 };

/* clang-format off */
static const struct opcode {
    enum action action;
    int argument_bytes;
    int operand; /* a constant, a kind, or a count of items */
} opcodes[256] = {
    [0x80] = {SKIP, 1, 0} /* PROTO */,  [0x95] = {SKIP, 8, 0} /* FRAME */,   ['.'] = {STOP, 0, 0},   ['('] = {MARK, 0, 0},
    ['N'] = {OTHER, 0, 0},       ['G'] = {OTHER, 8, 0},               [0x88] = {CONSTANT, 0, 1}, [0x89] = {CONSTANT, 0, 0},
    ['K'] = {INTEGER, 1, 0},    ['M'] = {INTEGER, 2, 0},            ['J'] = {INTEGER, 4, 0},
    [0x8A] = {LONG, 1, 0},       [0x8B] = {LONG, 4, 0},
    [0x8C] = {STRING, 1, 0},     ['X'] = {STRING, 4, 0},              [0x8D] = {STRING, 8, 0},
    ['U'] = {STRING, 1, 0},      ['T'] = {STRING, 4, 0},
    ['C'] = {BYTES, 1, 0},       ['B'] = {BYTES, 4, 0},               [0x8E] = {BYTES, 8, 0}, [0x96] = {BYTES, 8, 0},
    [']'] = {CONTAINER, 0, VALUE_LIST}, [0x8F] = {CONTAINER, 0, VALUE_LIST}, ['}'] = {CONTAINER, 0, VALUE_DICT},
    [')'] = {TUPLE, 0, 0},       [0x85] = {TUPLE, 0, 1},              [0x86] = {TUPLE, 0, 2}, [0x87] = {TUPLE, 0, 3},
    ['t'] = {TUPLE, 0, TO_MARK}, ['l'] = {TUPLE, 0, TO_MARK},         [0x91] = {TUPLE, 0, TO_MARK},
    ['a'] = {EXTEND, 0, 1},      ['e'] = {EXTEND, 0, TO_MARK},        [0x90] = {EXTEND, 0, TO_MARK},
    ['s'] = {EXTEND, 0, 2},      ['u'] = {EXTEND, 0, TO_MARK},
    [0x94] = {MEMOIZE, 0, 0},    ['q'] = {PUT, 1, 0}, ['r'] = {PUT, 4, 0}, ['h'] = {GET, 1, 0}, ['j'] = {GET, 4, 0},
    ['c'] = {EXECUTE, 0, 0},     [0x93] = {EXECUTE, 0, 0},            ['R'] = {EXECUTE, 0, 0}, ['b'] = {EXECUTE, 0, 0},
    ['i'] = {EXECUTE, 0, 0},     ['o'] = {EXECUTE, 0, 0},             [0x81] = {EXECUTE, 0, 0}, [0x92] = {EXECUTE, 0, 0},
    [0x82] = {EXECUTE, 0, 0},    [0x83] = {EXECUTE, 0, 0},            [0x84] = {EXECUTE, 0, 0},
    ['P'] = {EXECUTE, 0, 0},     ['Q'] = {EXECUTE, 0, 0},
};
/* clang-format on */

struct machine {
    struct source *source;
    struct pickle *pickle;
    uint64_t offset;
    uint64_t memory_bytes;
    struct value **stack;
    size_t height;
    size_t capacity;
    struct value **memo;
    size_t memo_count;
    size_t marks[PICKLE_DEPTH_LIMIT];
    size_t mark_count;
    bool requests_execution; /* so it is some other program's pickle */
};

bool is_pickle(const struct source *source)
{
    return has_pickle_signature(source->data + source->start);
}

static bool reject_corrupt(struct machine *machine)
{
    reject_input(machine->source->input,
                 "it is a pickle, but broken at byte %" PRIu64 ". Copy it again, in binary mode.", machine->offset);
    return false;
}

static bool reject_nesting(struct machine *machine)
{
    reject_input(machine->source->input,
                 "its pickle is nested deeper than the limit of %d, so it is no PyTorch snapshot.", PICKLE_DEPTH_LIMIT);
    return false;
}

static bool charge_memory(struct machine *machine, uint64_t bytes)
{
    machine->memory_bytes += bytes;
    uint64_t file_bytes = vram_max(machine->offset, machine->source->file_bytes);
    if (machine->memory_bytes <= PICKLE_LIMIT_BYTES && file_bytes <= PICKLE_LIMIT_BYTES)
        return true;
    reject_input(machine->source->input,
                 "its pickle is over the limit of 2 GiB, as a file or once loaded. Record with a "
                 "smaller max_entries, or with stacks=\"python\".");
    return false;
}

static const unsigned char *read_bytes(struct machine *machine, uint64_t count)
{
    struct source *source = machine->source;
    if (count > LINE_LIMIT_BYTES) {
        reject_input(source->input,
                     "its pickle has a string at byte %" PRIu64 " that is longer than the limit of 1 MiB.",
                     machine->offset);
        return NULL;
    }
    while (source->end - source->start < count)
        if (!source_refill(source)) {
            reject_input(source->input,
                         "its pickle is cut short after %" PRIu64
                         " bytes, and a snapshot can only be read whole. Was the "
                         "program killed while it wrote it?",
                         machine->offset + source->end - source->start);
            return NULL;
        }
    source->start += count;
    machine->offset += count;
    return (const unsigned char *)source->data + source->start - count;
}

static uint64_t little_endian(const unsigned char *bytes, size_t count)
{
    uint64_t number = 0;
    while (count--)
        number = number << 8 | bytes[count];
    return number;
}

static bool push(struct machine *machine, struct value *value)
{
    if (machine->height == machine->capacity) {
        if (!charge_memory(machine, machine->capacity * sizeof value))
            return false;
        machine->capacity = 2 * machine->capacity + 64;
        machine->stack = resize_array(machine->stack, machine->capacity, sizeof value);
    }
    machine->stack[machine->height++] = value;
    return true;
}

static struct value *new_value(struct machine *machine, struct value content)
{
    struct value *value = allocate_zeroed(1, sizeof *value);
    *value = content;
    value->older = machine->pickle->newest;
    machine->memory_bytes += sizeof *value;
    return machine->pickle->newest = value;
}

static bool push_new(struct machine *machine, struct value content)
{
    return push(machine, new_value(machine, content));
}

static bool push_number(struct machine *machine, uint64_t number, bool is_negative)
{
    return push_new(machine, (struct value){.kind = is_negative ? VALUE_OTHER : VALUE_NUMBER, .number = number});
}

static bool push_sized(struct machine *machine, enum action action, uint64_t length)
{
    const unsigned char *bytes = read_bytes(machine, length);
    if (!bytes)
        return false;
    if (action == STRING) {
        const char *text = intern((const char *)bytes, strnlen((const char *)bytes, length));
        return charge_memory(machine, length + 64) &&
               push_new(machine, (struct value){.kind = VALUE_TEXT, .text = text});
    }
    if (action == LONG && (length <= 8 || (length == 9 && bytes[8] == 0)))
        return push_number(machine, little_endian(bytes, vram_min(length, 8)), length && bytes[length - 1] >= 0x80);
    return push_new(machine, (struct value){.kind = VALUE_OTHER});
}

/* Where the top `count` values start, or those above the latest mark. */
static bool find_items(struct machine *machine, int count, size_t *first)
{
    if (count == TO_MARK ? machine->mark_count == 0 : machine->height < (size_t)count)
        return reject_corrupt(machine);
    *first = count == TO_MARK ? machine->marks[--machine->mark_count] : machine->height - (size_t)count;
    return *first <= machine->height || reject_corrupt(machine);
}

static bool move_items(struct machine *machine, size_t first, struct value *container)
{
    for (size_t i = first; i < machine->height; i++) {
        struct value *item = machine->stack[i];
        container->depth = (uint16_t)vram_min(vram_max(container->depth, item->depth + 1U), UINT16_MAX);
        APPEND(container->items, container->count, item);
    }
    machine->memory_bytes += (machine->height - first) * sizeof container * 3 / 2;
    machine->height = first;
    return container->depth <= PICKLE_DEPTH_LIMIT || reject_nesting(machine);
}

static bool push_tuple(struct machine *machine, int count)
{
    size_t first;
    struct value *tuple = new_value(machine, (struct value){.kind = VALUE_LIST});
    return find_items(machine, count, &first) && move_items(machine, first, tuple) && push(machine, tuple);
}

static bool extend(struct machine *machine, int count)
{
    size_t first;
    if (!find_items(machine, count, &first))
        return false;
    struct value *container = first ? machine->stack[first - 1] : NULL;
    bool fits = container && (container->kind == VALUE_LIST ||
                              (container->kind == VALUE_DICT && (machine->height - first) % 2 == 0));
    return fits ? move_items(machine, first, container) : reject_corrupt(machine);
}

/* Writers count up from 0 or 1. */
static bool memoize(struct machine *machine, uint64_t index)
{
    if (machine->height == 0 || index > machine->memo_count + 1)
        return reject_corrupt(machine);
    while (machine->memo_count <= index)
        APPEND(machine->memo, machine->memo_count, NULL);
    machine->memo[index] = machine->stack[machine->height - 1];
    return charge_memory(machine, 2 * sizeof *machine->memo);
}

static bool apply(struct machine *machine, const struct opcode *opcode, uint64_t argument)
{
    switch (opcode->action) {
    case SKIP:
        return true;
    case STOP:
        machine->pickle->root = machine->height ? machine->stack[machine->height - 1] : NULL;
        return machine->pickle->root || reject_corrupt(machine);
    case MARK:
        if (machine->mark_count == PICKLE_DEPTH_LIMIT)
            return reject_nesting(machine);
        machine->marks[machine->mark_count++] = machine->height;
        return true;
    case OTHER:
        return push_new(machine, (struct value){.kind = VALUE_OTHER});
    case CONSTANT:
        return push_number(machine, (uint64_t)opcode->operand, false);
    case INTEGER:
        return push_number(machine, argument, argument > INT32_MAX);
    case LONG:
    case STRING:
    case BYTES:
        return push_sized(machine, opcode->action, argument);
    case CONTAINER:
        return push_new(machine, (struct value){.kind = (enum value_kind)opcode->operand});
    case TUPLE:
        return push_tuple(machine, opcode->operand);
    case EXTEND:
        return extend(machine, opcode->operand);
    case MEMOIZE:
        return memoize(machine, machine->memo_count);
    case PUT:
        return memoize(machine, argument);
    case GET:
        return argument < machine->memo_count && machine->memo[argument] ? push(machine, machine->memo[argument])
                                                                         : reject_corrupt(machine);
    case EXECUTE:
        machine->requests_execution = true;
        reject_input(machine->source->input,
                     "its pickle asks for a Python class or function at byte %" PRIu64
                     ". vram runs nothing, and a snapshot "
                     "from torch.cuda.memory._dump_snapshot holds only plain data.",
                     machine->offset - 1);
        return false;
    case UNKNOWN_CODE:
        break;
    }
    return reject_corrupt(machine);
}

static bool step(struct machine *machine)
{
    const unsigned char *code = read_bytes(machine, 1);
    if (!code)
        return false;
    const struct opcode *opcode = &opcodes[*code];
    size_t length = (size_t)opcode->argument_bytes;
    const unsigned char *argument = read_bytes(machine, length);
    return argument && apply(machine, opcode, little_endian(argument, length)) && charge_memory(machine, 0);
}

bool read_pickle(struct source *source, struct pickle *pickle)
{
    struct machine machine = {.source = source, .pickle = pickle};
    while (step(&machine) && !pickle->root)
        continue;
    source->input->may_be_log = source->input->error && !machine.requests_execution;
    free(machine.stack);
    free(machine.memo);
    return !source->input->error;
}

void pickle_clear(struct pickle *pickle)
{
    while (pickle->newest) {
        struct value *value = pickle->newest;
        pickle->newest = value->older;
        if (value->kind == VALUE_LIST || value->kind == VALUE_DICT)
            free(value->items);
        free(value->note);
        free(value);
    }
}

struct value *get_member(const struct value *dict, const char *key, enum value_kind kind)
{
    enum { MAX_KEY_COUNT = 100 }; /* so that a huge dict that is shared cannot make reading quadratic */
    size_t count = dict && dict->kind == VALUE_DICT ? vram_min(dict->count / 2, MAX_KEY_COUNT) : 0;
    for (size_t i = 0; i < count; i++) {
        const struct value *name = dict->items[2 * i];
        if (name->kind == VALUE_TEXT && strcmp(name->text, key) == 0)
            return dict->items[2 * i + 1]->kind == kind ? dict->items[2 * i + 1] : NULL;
    }
    return NULL;
}

uint64_t get_number_member(const struct value *dict, const char *key)
{
    const struct value *value = get_member(dict, key, VALUE_NUMBER);
    return value ? value->number : UNKNOWN;
}

const char *get_text_member(const struct value *dict, const char *key)
{
    const struct value *value = get_member(dict, key, VALUE_TEXT);
    return value ? value->text : NULL;
}
