// The README's bar chart.
#pragma once

#include <string>
#include <vector>

namespace bench {

/// One shape, in GFLOP/s. A speed that was not measured is NaN, and gets no bar.
struct ChartGroup {
    std::string shape, origin, peer_name;
    double library, peer, pytorch;
};

std::string chart_svg(const std::vector<ChartGroup> &groups, const std::string &machine);

} // namespace bench
