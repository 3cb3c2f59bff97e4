/* The report model's diagnosis, facts and tables as HTML. */
#include "html/summary.h"

#include "cli/format.h"
#include "views/ranks.h"

#include <stdlib.h>

enum { SPARKLINE_SAMPLES = 100 };

static void write_facts(FILE *out, const char *kind, struct facts facts)
{
    if (!facts.count)
        return;
    html(out, "<dl class=\"%s\">", kind);
    for (const struct fact *fact = facts.items; fact < facts.items + facts.count; fact++)
        html(out, "<div class=\"%s\"><dt>%s</dt><dd><b>%s</b> %s</dd></div>\n",
             fact->severity == SEVERITY_NEUTRAL ? "" : get_severity_name(fact->severity), fact->label,
             text_or_empty(fact->value), text_or_empty(fact->detail));
    html(out, "</dl>\n");
    free(facts.items);
}

void write_diagnosis(FILE *out, const struct analysis *analysis)
{
    struct diagnosis diagnosis = diagnose_run(analysis);
    html(out, "<section class=\"diagnosis %s\"><h1>%s</h1>", get_severity_name(diagnosis.severity), diagnosis.headline);
    if (diagnosis.severity == SEVERITY_ERROR)
        write_facts(out, "failures", list_failure_facts(diagnosis.device, 1));
    html(out, "</section>\n");
}

void write_device_facts(const struct panel *panel)
{
    write_facts(panel->out, "figures", list_device_facts(panel->analysis, panel->device, false));
}

/* The diagnosis already has a failure that is the only one on its device. */
void write_failures(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    bool is_in_diagnosis =
        device->failure_count <= 1 && count_unhandled_failures(device) && device == get_focus_device(panel->analysis);
    if (is_in_diagnosis || (!device->failure_count && !device->earlier_failures))
        return;
    open_card(panel->out, "Failures", "");
    write_facts(panel->out, "failures", list_failure_facts(device, panel->capacity.rows / 10));
    html(panel->out, "</section>\n");
}

/* For the device table, whose rows link to their panels and have a sparkline. */
struct overview {
    const struct analysis *analysis;
    const struct device_analysis *const *panel_devices;
    size_t panel_count;
    uint64_t highest_bytes;
};

static void write_device_cell(FILE *out, const struct overview *overview, const struct report_row *row)
{
    size_t index = 0;
    while (index < overview->panel_count && overview->panel_devices[index] != row->device)
        index++;
    struct panel panel =
        panel_create(out, overview->analysis, row->device, (struct panel_limits){.samples = SPARKLINE_SAMPLES});
    if (index < overview->panel_count)
        html(out, "<td><a href=\"#device-%zu\">%s</a>", index, row->cells->text);
    else
        html(out, "<td>%s", row->cells->text);
    write_sparkline(&panel, overview->highest_bytes);
    html(out, "</td>");
    panel_clear(&panel);
}

static void write_rows(FILE *out, const struct report_table *table, const struct overview *overview)
{
    const char *headings[MAX_REPORT_COLUMNS + 1] = {0};
    size_t columns[MAX_REPORT_COLUMNS], column_count = 0;
    for (size_t column = 0; column < MAX_REPORT_COLUMNS; column++) {
        bool has_text = false;
        for (size_t i = 0; i < table->row_count; i++)
            has_text |= table->rows[i].cells[column].text != NULL;
        columns[column_count] = column;
        headings[column_count] = has_text ? table->headings[column] : NULL;
        column_count += has_text;
    }
    open_table(out, overview ? "overview" : "", headings);
    for (const struct report_row *row = table->rows; row < table->rows + table->row_count; row++) {
        html(out, "<tr>");
        for (size_t i = 0; i < column_count; i++) {
            const struct cell *cell = &row->cells[columns[i]];
            if (!i && row->device && overview)
                write_device_cell(out, overview, row);
            else if (*headings[i] == '>')
                html(out, "<td class=\"figure\" data-value=\"%s\">%s</td>", format_string("%.0f", cell->value),
                     text_or_empty(cell->text));
            else
                html(out, "<td>%s</td>", text_or_empty(cell->text));
        }
        html(out, "</tr>\n");
    }
    close_table(out, 0, NULL);
}

void write_report_table(FILE *out, struct report_table table)
{
    if (!table.row_count)
        return;
    open_card(out, table.title, "");
    write_rows(out, &table, NULL);
    html(out, "</section>\n");
    free(table.rows);
}

void write_overview(FILE *out, const struct analysis *analysis, const struct device_analysis *const *panel_devices,
                    size_t panel_count, size_t max_rows)
{
    struct overview overview = {analysis, panel_devices, panel_count, 0};
    for (size_t i = 0; i < analysis->device_count; i++)
        overview.highest_bytes = vram_max(overview.highest_bytes, analysis->devices[i]->peak.live_bytes);
    struct report_table table = build_device_table(analysis, max_rows);
    const char *imbalance = describe_imbalance(analysis);
    open_card(out, table.title, imbalance ? format_string("Imbalance: %s.", imbalance) : "");
    write_rows(out, &table, &overview);
    if (panel_count < analysis->device_count)
        html(out,
             "<p class=\"aside\">The %zu that most need attention have a panel. For another, add --rank or "
             "--device to the command.</p>",
             panel_count);
    html(out, "</section>\n");
    free(table.rows);
}
