#include "readers/lines/format.h"

const struct text_format *detect_line_format(const char *line)
{
    static const struct text_format *const formats[] = {&line_log_format, &rmm_format, &plain_format};
    for (size_t i = 0; i < VRAM_COUNT(formats); i++)
        if (formats[i]->recognizes(line))
            return formats[i];
    return NULL;
}

const struct text_format *find_format_signature(const char *data, size_t length)
{
    static const struct {
        const char *text;
        const struct text_format *format;
    } signatures[] = {
        {"; GPU Memory Free = ", &line_log_format},
        {"libvram log; ", &line_log_format},
        {",Action,Pointer,", &rmm_format},
        {",allocate,0x", &rmm_format},
    };
    for (size_t i = 0; i < VRAM_COUNT(signatures); i++)
        if (memmem(data, length, signatures[i].text, strlen(signatures[i].text)))
            return signatures[i].format;
    return NULL;
}
