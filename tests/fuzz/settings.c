/* The input is the value of every option in turn. What is accepted must make sense, and an error must explain itself
 * in one printable line. */
#include "fuzz.h"

#include "base/error.h"
#include "base/text.h"
#include "config/options.h"
#include "config/values.h"

static void require_sound_amount(struct vram_amount amount)
{
    REQUIRE(amount.share >= 0 && amount.share <= 1);
    REQUIRE(amount.share == 0 || (amount.bytes == 0 && vram_resolve_amount(amount, VRAM_GIB) <= VRAM_GIB));
}

static void require_sound_gpu(const struct vram_gpu_settings *gpu)
{
    REQUIRE(gpu->fraction >= 0 && gpu->fraction <= 1);
    require_sound_amount(gpu->limit.amount);
    REQUIRE(gpu->partition_count >= 0 && gpu->partition_count <= VRAM_MAX_PARTITIONS);
    for (int i = 0; i < gpu->partition_count; i++) {
        const struct vram_partition_setting *partition = &gpu->partitions[i];
        REQUIRE(memchr(partition->name, '\0', VRAM_NAME_MAX) && !strpbrk(partition->name, ":/([;=, "));
        REQUIRE(partition->size.bytes > 0 || partition->size.share > 0);
        require_sound_amount(partition->size);
        for (int j = 0; j < i; j++)
            REQUIRE(!*partition->name || strcmp(partition->name, gpu->partitions[j].name) != 0);
    }
}

static void require_sound(const struct vram_settings *settings)
{
    REQUIRE(settings->trace_level >= 0 && settings->trace_level <= VRAM_MAX_TRACE_LEVEL);
    REQUIRE(settings->visible_count >= -1 && settings->visible_count <= VRAM_MAX_GPUS);
    for (int i = 0; i < settings->visible_count; i++)
        REQUIRE(settings->visible[i].ordinal >= -1 && settings->visible[i].ordinal < VRAM_MAX_GPUS);
    REQUIRE(settings->simulated_count >= 0 && settings->simulated_count <= VRAM_MAX_GPUS);
    for (int i = 0; i < settings->simulated_count; i++)
        REQUIRE(settings->simulated_bytes[i] > 0);
    REQUIRE(settings->configured_gpu_count >= 0 && settings->configured_gpu_count <= VRAM_MAX_GPUS);
    for (int i = 0; i <= settings->configured_gpu_count && i < VRAM_MAX_GPUS; i++)
        require_sound_gpu(&settings->gpus[i]);
}

static void require_explanation(const struct vram_option *option)
{
    const char *message = vram_get_error_message();
    REQUIRE(strncmp(message, option->variable, strlen(option->variable)) == 0);
    REQUIRE(strstr(message, ". Use ") && message[strlen(message) - 1] == '.');
    for (const char *at = message; *at; at += vram_get_printable_length(at))
        REQUIRE(vram_get_printable_length(at));
}

static void try_option(const struct vram_option *option, const char *value)
{
    static struct vram_settings settings;
    vram_status status = vram_settings_set(option->variable, VRAM_ALL_GPUS, value);
    if (status != VRAM_OK) {
        REQUIRE(status == VRAM_ERR_CONFIG);
        require_explanation(option);
        return;
    }
    REQUIRE(vram_settings_read(&settings) == VRAM_OK);
    require_sound(&settings);
    REQUIRE(vram_settings_set(option->variable, VRAM_ALL_GPUS, NULL) == VRAM_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = input_as_text(data, size);
    for (size_t i = 0; i < vram_option_count; i++) {
        unsetenv(vram_options[i].variable);
        REQUIRE(strcmp(text, vram_options[i].variable) != 0 || vram_option_find_similar(text) == &vram_options[i]);
    }
    for (size_t i = 0; i < vram_option_count; i++)
        try_option(&vram_options[i], text);
    vram_option_find_similar(text);

    size_t bytes;
    size_t again;
    if (!vram_parse_size(text, &bytes)) {
        char exact[32];
        snprintf(exact, sizeof exact, "%zuB", bytes);
        REQUIRE(!vram_parse_size(exact, &again) && again == bytes);
    }
    free(text);
    return 0;
}
