#include "chart.hpp"

#include "report.hpp"

namespace bench {
namespace {

constexpr int width = 860, margin = 24, bars_left = 200, bars_width = 470, bars_top = 112;
constexpr int bar_height = 13, bar_pitch = 15, group_pitch = 58;
constexpr const char *ink = "#1f2328", *faint_ink = "#59636e";

struct Series {
    const char *name, *colour;
    double ChartGroup::*speed;
};
constexpr Series all_series[] = {
    {"autocast, bf16, frozen weight", "#0969da", &ChartGroup::library},
    {"fastest peer, in any dtype", "#8c959f", &ChartGroup::peer},
    {"PyTorch under bf16 autocast", "#e8a25c", &ChartGroup::pytorch},
};

std::string escaped(const std::string &words) {
    std::string xml;
    for (char c : words)
        xml += c == '&' ? "&amp;" : c == '<' ? "&lt;" : std::string(1, c);
    return xml;
}

std::string text(double x, int y, int size, const char *colour, const std::string &words, const char *more = "") {
    return format("<text x=\"%.0f\" y=\"%d\" font-size=\"%d\" fill=\"%s\"%s>%s</text>\n", x, y, size, colour, more,
                  escaped(words).c_str());
}

std::string box(int x, int y, double length, const char *colour) {
    return format("<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\" fill=\"%s\"/>\n", x, y, length,
                  bar_height, colour);
}

std::string with_times_signs(const std::string &shape) {
    std::string spaced;
    for (char c : shape)
        spaced += c == 'x' ? " × " : std::string(1, c);
    return spaced;
}

std::string draw_group(const ChartGroup &group, int top, double scale) {
    std::string svg = text(bars_left - 12, top + 19, 14, ink, with_times_signs(group.shape), " text-anchor=\"end\"") +
                      text(bars_left - 12, top + 36, 12, faint_ink, group.origin, " text-anchor=\"end\"");
    for (const Series &series : all_series) {
        const double speed = group.*series.speed;
        const bool library = series.speed == &ChartGroup::library;
        std::string label = fixed(speed, speed < 10 ? 1 : 0);
        if (library && !std::isnan(group.peer))
            label += format(" (%.2f× the peer)", speed / group.peer);
        if (series.speed == &ChartGroup::peer)
            label += ", " + group.peer_name;
        if (!std::isnan(speed))
            svg += box(bars_left, top, speed * scale, series.colour) + text(bars_left + speed * scale + 6, top + 11, 12,
                                                                            library ? ink : faint_ink, label,
                                                                            library ? " font-weight=\"bold\"" : "");
        top += bar_pitch;
    }
    return svg;
}

} // namespace

std::string chart_svg(const std::vector<ChartGroup> &groups, const std::string &machine) {
    const int height = bars_top + group_pitch * static_cast<int>(groups.size()) + 8;
    const std::string title = "Matrix products, M × N × K, in GFLOP/s on one core (longer is faster)";
    // A white card of its own keeps it legible on a dark page.
    std::string svg =
        format("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
               "font-family=\"Helvetica, Arial, sans-serif\" role=\"img\">\n<title>%s</title>\n"
               "<rect width=\"100%%\" height=\"100%%\" rx=\"8\" fill=\"#fff\" stroke=\"#d1d9e0\"/>\n",
               width, height, width, height, title.c_str());
    svg += text(margin, 36, 18, ink, title, " font-weight=\"bold\"") + text(margin, 58, 13, faint_ink, machine);

    double longest = 0;
    int legend_x = margin;
    for (const Series &series : all_series) {
        svg += box(legend_x, 76, bar_height, series.colour) + text(legend_x + 20, 87, 13, ink, series.name);
        legend_x += 230;
        for (const ChartGroup &group : groups)
            longest = std::fmax(longest, group.*series.speed);
    }
    for (size_t i = 0; i < groups.size(); i++)
        svg += draw_group(groups[i], bars_top + group_pitch * static_cast<int>(i), bars_width / longest);
    return svg + "</svg>\n";
}

} // namespace bench
