// Tables, printed as they fill and kept as Markdown, and the summary of targets.
#pragma once

#include <cmath>
#include <string>
#include <vector>

namespace bench {

__attribute__((format(printf, 1, 2))) std::string format(const char *pattern, ...);
/// These give "-" for NaN, which stands for "not measured" throughout.
std::string fixed(double value, int decimals);
std::string duration(double seconds);
std::string on_threads_text(int threads);

/// The figures that one target is judged on, each with the name of its case.
class Figures {
  public:
    struct Case {
        double value = NAN;
        std::string name;
    };

    /// Ignores NaN.
    void add(double value, const std::string &name);
    Case geometric_mean() const;
    Case lowest() const;
    Case highest() const;

  private:
    std::vector<Case> cases_;
};

class Report {
  public:
    struct Column {
        std::string title;
        /// Text is left-aligned, and has a negative width as in printf.
        int width;
    };
    using Row = std::vector<std::string>;

    Report();
    /// Starts a table, which appears with its first row.
    void table(const std::string &title, const std::string &caption, std::vector<Column> columns);
    void row(const Row &cells);

    /// Targets that nothing was measured for are left out.
    void at_least(const std::string &what, const Figures::Case &figure, double bound);
    void at_most(const std::string &what, const Figures::Case &figure, double bound);
    /// A figure for the summary that has no target.
    void aside(const std::string &what, const Figures::Case &figure);

    void progress(const std::string &label);
    /// For the terminal only.
    void print(const std::string &line);
    /// For the terminal and the head of the Markdown; each is said once.
    void note(const std::string &text);
    void fail(const std::string &text);
    bool failed() const { return !failures_.empty(); }

    void summarise();
    std::string markdown() const { return notes_ + summary_ + tables_; }

  private:
    void target(const std::string &what, const Figures::Case &figure, const std::string &bound, const char *verdict);
    void emit(const Row &cells);

    double start_;
    bool terminal_;
    std::string heading_, caption_, notes_, summary_, tables_;
    std::vector<Column> columns_;
    std::vector<Row> targets_;
    std::vector<std::string> failures_;
};

void write_file(const std::string &path, const std::string &text);

} // namespace bench
