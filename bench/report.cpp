#include "report.hpp"

#include "process.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <utility>

#include <unistd.h>

namespace bench {
namespace {
bool by_value(const Figures::Case &a, const Figures::Case &b) { return a.value < b.value; }
} // namespace

std::string format(const char *pattern, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

std::string fixed(double value, int decimals) { return std::isnan(value) ? "-" : format("%.*f", decimals, value); }

std::string duration(double seconds) {
    if (std::isnan(seconds))
        return "-";
    const int scale = seconds < 1e-6 ? 0 : seconds < 1e-3 ? 1 : 2;
    const char *const units[] = {" ns", " us", " ms"};
    const double value = seconds * 1e9 / std::pow(1e3, scale);
    return fixed(value, value < 10 ? 2 : value < 100 ? 1 : 0) + units[scale];
}

std::string on_threads_text(int threads) { return threads == 1 ? "1 thread" : format("%d threads", threads); }

void Figures::add(double value, const std::string &name) {
    if (!std::isnan(value))
        cases_.push_back({value, name});
}

Figures::Case Figures::geometric_mean() const {
    double sum = 0;
    for (const Case &c : cases_)
        sum += std::log(c.value);
    return cases_.empty() ? Case{} : Case{std::exp(sum / cases_.size()), format("%zu cases", cases_.size())};
}

Figures::Case Figures::lowest() const {
    return cases_.empty() ? Case{} : *std::min_element(cases_.begin(), cases_.end(), by_value);
}

Figures::Case Figures::highest() const {
    return cases_.empty() ? Case{} : *std::max_element(cases_.begin(), cases_.end(), by_value);
}

Report::Report() : start_(now()), terminal_(isatty(STDERR_FILENO)) {}

void Report::table(const std::string &title, const std::string &caption, std::vector<Column> columns) {
    heading_ = title;
    caption_ = caption;
    columns_ = std::move(columns);
}

void Report::row(const Row &cells) {
    if (!heading_.empty()) {
        print(format("\n== %s  [%.0f s]\n", heading_.c_str(), now() - start_) + caption_);
        tables_ += "\n## " + std::exchange(heading_, "") + "\n\n" + caption_ + "\n\n";
        Row titles;
        std::string rule = "|";
        for (const Column &column : columns_) {
            titles.push_back(column.title);
            rule += column.width < 0 ? "---|" : "--:|";
        }
        emit(titles);
        tables_ += rule + "\n";
    }
    emit(cells);
}

void Report::emit(const Row &cells) {
    std::string line;
    for (size_t i = 0; i < cells.size(); i++) {
        line += format("%*s  ", columns_.at(i).width, cells[i].c_str());
        tables_ += "| " + cells[i] + " ";
    }
    tables_ += "|\n";
    print(line.erase(line.find_last_not_of(' ') + 1));
}

void Report::target(const std::string &what, const Figures::Case &figure, const std::string &bound,
                    const char *verdict) {
    if (!std::isnan(figure.value))
        targets_.push_back({what, fixed(figure.value, 3), bound, verdict, figure.name});
}

void Report::at_least(const std::string &what, const Figures::Case &figure, double bound) {
    target(what, figure, format(">= %g", bound), figure.value >= bound ? "yes" : "NO");
}

void Report::at_most(const std::string &what, const Figures::Case &figure, double bound) {
    target(what, figure, format("<= %g", bound), figure.value <= bound ? "yes" : "NO");
}

void Report::aside(const std::string &what, const Figures::Case &figure) { target(what, figure, "", ""); }

void Report::progress(const std::string &label) {
    if (terminal_)
        std::fprintf(stderr, "\r\033[K[%.0f s] %s", now() - start_, label.c_str());
}

void Report::print(const std::string &line) {
    if (terminal_)
        std::fputs("\r\033[K", stderr);
    std::puts(line.c_str());
    std::fflush(stdout);
}

void Report::note(const std::string &text) {
    const std::string item = "- " + text + "\n";
    if (notes_.find(item) != notes_.npos)
        return;
    print(text);
    notes_ += item;
}

void Report::fail(const std::string &text) {
    note("FAILED: " + text);
    failures_.push_back(text);
}

void Report::summarise() {
    const std::string details = std::exchange(tables_, "");
    if (details.empty())
        fail("nothing was measured; do the filters match any row?");
    const auto count = [&](const char *verdict) {
        return std::count_if(targets_.begin(), targets_.end(), [&](const Row &cells) { return cells[3] == verdict; });
    };
    table("Targets", format("%td of the %td that were measured are met.", count("yes"), count("yes") + count("NO")),
          {{"what", -76}, {"figure", 8}, {"target", 8}, {"met", -3}, {"case", -1}});
    for (const Row &cells : targets_)
        row(cells);
    summary_ = std::exchange(tables_, details);
    if (failed())
        print(format("\nFailures: %zu. The first: %s", failures_.size(), failures_[0].c_str()));
    else
        print(format("\nEvery result of the library was right. %.0f s.", now() - start_));
}

void write_file(const std::string &path, const std::string &text) {
    std::ofstream file(path);
    if (!(file << text << std::flush))
        throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
}

} // namespace bench
