/* Live memory over the run, stacked by owner. The picture is drawn once, in units of its own; to zoom, the script only
 * changes the SVG's view box, and the two CSS variables by which everything else on it is placed. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "html/panel.h"
#include "readers/function_name.h"
#include "views/trends.h"

enum { WIDTH = 1000000, HEIGHT = 4000 }; /* as in timeline.js and timeline.css */
enum { MAX_GRID_LINES = 6, MAX_FULL_HEIGHT_MARKS = 60 };
enum { OWN_UNTRACKED_LAYER = -3, UNTRACKED_LAYER = -2, RESERVED_LAYER = -1, LIVE_LAYER = COLOR_COUNT };

struct plot {
    const struct panel *panel;
    uint64_t start; /* as position_of counts */
    uint64_t span;
    uint64_t top_bytes;
};

/* The last state gets some width, or it would have no width. */
static struct plot make_plot(const struct panel *panel, uint64_t top_bytes)
{
    const struct device_analysis *device = panel->device;
    uint64_t end = get_timeline_position(device, device->end.when);
    uint64_t start = panel->sample_count ? vram_min(get_timeline_position(device, panel->samples[0]->when), end) : end;
    return (struct plot){panel, start, saturating_add(end - start, (end - start) / 50 + 1), vram_max(top_bytes, 1)};
}

static int get_x(const struct plot *plot, struct timestamp when)
{
    uint64_t offset =
        vram_min(saturating_subtract(get_timeline_position(plot->panel->device, when), plot->start), plot->span);
    return (int)((double)offset / (double)plot->span * WIDTH);
}

static int get_y(const struct plot *plot, uint64_t bytes)
{
    return HEIGHT - (int)((double)vram_min(bytes, plot->top_bytes) / (double)plot->top_bytes * HEIGHT);
}

/* The top edge of a band, so with all those under it. */
static uint64_t get_layer_height(const struct panel *panel, const struct sample *sample, int layer)
{
    if (layer == UNTRACKED_LAYER || layer == OWN_UNTRACKED_LAYER)
        return known_or(layer == UNTRACKED_LAYER ? sample->untracked.bytes : sample->untracked.own_bytes, 0);
    if (layer == RESERVED_LAYER || layer == LIVE_LAYER)
        return layer == LIVE_LAYER ? sample->live_bytes : known_or(sample->reserved_bytes, 0);
    uint64_t bytes = 0;
    for (size_t i = 0; i < sample->share_count; i++)
        bytes += get_color(panel, sample->shares[i].owner) <= layer ? sample->shares[i].bytes : 0;
    return bytes;
}

static void write_layer(const struct plot *plot, const char *kind, int layer)
{
    const struct panel *panel = plot->panel;
    html(panel->out, "<path class=\"%s\" d=\"M0 %d", kind, HEIGHT);
    int previous_y = HEIGHT;
    for (size_t i = 0; i < panel->sample_count; i++) {
        int y = get_y(plot, get_layer_height(panel, panel->samples[i], layer));
        if (y != previous_y)
            html(panel->out, "H%dV%d", get_x(plot, panel->samples[i]->when), y);
        previous_y = y;
    }
    html(panel->out, "H%dV%d\"/>\n", WIDTH, HEIGHT);
}

static void open_svg(FILE *out, const char *kind)
{
    html(out, "<svg class=\"%s\" viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\" aria-hidden=\"true\">", kind, WIDTH,
         HEIGHT);
}

void write_sparkline(const struct panel *panel, uint64_t top_bytes)
{
    struct plot plot = make_plot(panel, top_bytes);
    open_svg(panel->out, "sparkline");
    write_layer(&plot, "live", LIVE_LAYER);
    html(panel->out, "</svg>");
}

/* Each band is drawn down to the axis, and covered by those below it. The outline of the whole keeps a peak visible
 * however brief it was. */
static void write_layers(const struct plot *plot)
{
    const struct panel *panel = plot->panel;
    open_svg(panel->out, "picture");
    if (shows_reserved(panel))
        write_layer(plot, "reserved", RESERVED_LAYER);
    write_layer(plot, "live", LIVE_LAYER);
    for (int band = panel->band_count; band-- > 0;)
        write_layer(plot, format_string("band c%d", band), band);
    html(panel->out, "</svg>\n");
}

static void write_grid(const struct plot *plot, uint64_t max_lines)
{
    uint64_t step_bytes = 1;
    while (plot->top_bytes / step_bytes >= max_lines)
        step_bytes *= 2;
    for (uint64_t line = 0; line <= plot->top_bytes / step_bytes; line++)
        html(plot->panel->out, "<div class=\"grid\" style=\"--y:%g%%\"><span>%s</span></div>",
             get_percent(line * step_bytes, plot->top_bytes), line ? format_size(line * step_bytes) : "0");
}

static void write_markers(const struct plot *plot)
{
    const struct panel *panel = plot->panel;
    const struct device_analysis *device = panel->device;
    size_t stride = device->marks_listed / panel->capacity.marks + 1;
    for (size_t i = 0; i < device->marks_listed; i += stride)
        html(panel->out, "<i class=\"marker mark%s\" style=\"--x:%d\" title=\"Mark: %s\"></i>",
             device->marks_listed > MAX_FULL_HEIGHT_MARKS ? " dense" : "", get_x(plot, device->marks[i].when),
             escape_text(device->marks[i].name));
    stride = device->failures_listed / panel->capacity.marks + 1;
    for (size_t i = 0; i < device->failures_listed; i++) {
        const struct failed_request *failed = &device->failures[i];
        const char *kind = failed == device->first_failure ? "first" : is_handled_failure(failed) ? "quiet" : "later";
        if (i % stride == 0 || failed == device->first_failure)
            html(panel->out, "<i class=\"marker failure %s\" style=\"--x:%d\" title=\"Failure: %s\"></i>", kind,
                 get_x(plot, failed->when), escape_text(failed->failure.cause));
    }
    if (device->peak.live_bytes)
        html(panel->out, "<i class=\"marker peak\" style=\"--x:%d;--y:%g%%\" title=\"Peak: %s\"></i>",
             get_x(plot, device->peak.when), get_percent(device->peak.live_bytes, plot->top_bytes),
             format_size(device->peak.live_bytes));
}

static const char *format_capacity(const struct device_analysis *device)
{
    const char *kind = device->label.limit_bytes != UNKNOWN ? "limit" : device->kind >= DEVICE_PINNED ? "host" : "GPU";
    return format_string("%s %s", kind, format_size(device->total_bytes));
}

static void write_key(const struct plot *plot)
{
    const struct panel *panel = plot->panel;
    const struct device_analysis *device = panel->device;
    html(panel->out, "<ul class=\"key\"><li class=\"owners\">live, by owner</li><li class=\"peak\">peak</li>");
    if (shows_reserved(panel))
        html(panel->out, "<li class=\"reserved\">reserved</li>");
    if (device->total_bytes != UNKNOWN)
        html(panel->out, "<li class=\"limit\">%s%s</li>", format_capacity(device),
             device->total_bytes > plot->top_bytes ? ", far above" : "");
    if (device->marks_listed)
        html(panel->out, "<li class=\"mark\">%s</li>", format_quantity(device->mark_count, "mark"));
    if (device->failures_listed)
        html(panel->out, "<li class=\"failure\">%s</li>", format_quantity(device->failure_count, "failure"));
    html(panel->out, "</ul>\n");
}

/* A limit is in the picture unless it would squash the rest. */
static uint64_t get_axis_maximum(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    uint64_t bytes = vram_max(device->peak.live_bytes, shows_reserved(panel) ? device->peak_reserved_bytes : 0);
    if (device->total_bytes != UNKNOWN && device->total_bytes / 3 <= bytes)
        bytes = vram_max(bytes, device->total_bytes);
    return saturating_add(bytes, bytes / 12 + 1);
}

static void write_axis(const struct plot *plot)
{
    const struct device_analysis *device = plot->panel->device;
    html(plot->panel->out, "<div class=\"axis\"><span>%s</span><span>%s</span></div>\n",
         format_position(device, plot->start),
         format_position(device, get_timeline_position(device, device->end.when)));
}

/* A context that stays level needs no chart. */
static bool has_untracked_chart(const struct device_analysis *device)
{
    const struct untracked_history *untracked = &device->untracked;
    return untracked->peak.bytes != untracked->first.bytes || untracked->peak.bytes != untracked->last.bytes ||
           known_or(untracked->peak.others_bytes, 0);
}

/* To a scale of its own, since a neighbor may hold a hundred times more than the pool. */
void write_untracked_chart(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    const struct untracked_memory *peak = &device->untracked.peak;
    if (!known_or(peak->bytes, 0) || !has_untracked_chart(device))
        return;
    FILE *out = panel->out;
    struct plot plot = make_plot(panel, saturating_add(peak->bytes, peak->bytes / 12));
    html(out,
         "<section class=\"card outside\"><div class=\"heading\"><h3>Outside the %s</h3><p>%s %s.</p></div>\n"
         "<div class=\"strip\" role=\"img\" aria-label=\"A chart of that\">",
         device->process->preloaded ? "logged blocks" : "pool", format_size(peak->bytes), describe_untracked(device));
    write_grid(&plot, MAX_GRID_LINES / 2);
    open_svg(out, "");
    write_layer(&plot, "band c9", UNTRACKED_LAYER);
    if (peak->own_bytes != UNKNOWN)
        write_layer(&plot, "band c8", OWN_UNTRACKED_LAYER);
    html(out, "</svg></div>");
    write_axis(&plot);
    if (peak->own_bytes != UNKNOWN)
        html(out, "<ul class=\"key\"><li class=\"c8\">this process</li><li class=\"c9\">others</li></ul>");
    html(out, "</section>\n");
}

/* One band says little. */
static void write_skip_frame_hint(const struct panel *panel)
{
    const struct state *peak = &panel->device->peak;
    const struct owner_usage *top = peak->usage_count ? peak->usages : NULL;
    if (top && top->callers.count > 1 && top->owner->function && top->bytes > peak->live_bytes / 2)
        html(panel->out, "<p class=\"help\">For a band for each caller of %s, add --skip-frame %s to the command.</p>",
             escape_text(shorten_function_name(top->owner->function)),
             quote_shell_word(shorten_function_name(top->owner->function)));
}

void write_timeline(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    FILE *out = panel->out;
    struct plot plot = make_plot(panel, get_axis_maximum(panel));
    html(out,
         "<section class=\"card timeline\"><div class=\"chart\"><div class=\"heading\"><h3>Memory over %s</h3></div>\n"
         "<div class=\"plot\" role=\"img\" aria-label=\"Live memory by owner. It peaks at %s, at %s.\">",
         device->timed ? "time" : "the log's events", format_size(device->peak.live_bytes),
         format_timestamp(device, device->peak.when));
    write_grid(&plot, MAX_GRID_LINES);
    html(out, "<div class=\"window\">");
    write_layers(&plot);
    if (device->total_bytes <= plot.top_bytes)
        html(out, "<div class=\"limit\" style=\"--y:%g%%\"><span>%s</span></div>",
             get_percent(device->total_bytes, plot.top_bytes), format_capacity(device));
    write_markers(&plot);
    html(out, "</div></div>\n");
    write_axis(&plot);
    write_key(&plot);
    write_skip_frame_hint(panel);
    html(out, "</div>");
    write_timeline_data(panel, plot.start, plot.span, plot.top_bytes);
    html(out, "</section>\n");
}
