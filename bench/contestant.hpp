// One way to do a piece of work: the library's, a peer's, or a probe of the machine's own limit.
#pragma once

#include "check.hpp"

#include <cmath>
#include <optional>

namespace bench {

/// What a contestant starts from, which decides whom it is compared with.
struct Terms {
    /// The narrowest dtype that it holds an operand in, or computes in.
    Dtype precision = Dtype::f32;
    /// The dtype of the weight that it is handed.
    Dtype stored = Dtype::f32;
    /// The order of a product's weight [N, K], or of an activation.
    Order order = Order::row_major;
    /// Whether it may keep a packed copy of the weight between calls.
    bool prepacked = false;
};

struct Contestant {
    enum class Role { library, peer, probe };

    std::string name;
    Role role = Role::peer;
    Terms terms;
    /// Does the work so many times, in a compiled loop.
    std::function<void(int64_t calls)> run;
    /// The latest result; probes have none.
    std::function<View()> result;
    /// If set, runs untimed before each turn.
    std::function<void()> prepare;
    std::shared_ptr<const Check> check;
    /// For one call. NaN until it is timed, and if it failed.
    double seconds = NAN;
};
using Contestants = std::vector<Contestant>;

template <class Call> std::function<void(int64_t)> looped(Call call) {
    return [call](int64_t calls) mutable {
        for (int64_t i = 0; i < calls; i++)
            call();
    };
}

template <class Run> Contestant contestant(std::string name, Terms terms, Run run, std::function<View()> result) {
    Contestant made;
    made.name = std::move(name);
    made.terms = terms;
    made.run = std::move(run);
    made.result = std::move(result);
    return made;
}

/// How a product's weight is held, as the tables write it.
inline std::string weight_form(const Terms &terms) {
    return terms.prepacked ? "packed" : terms.order == Order::row_major ? "NK" : "KN";
}

inline std::string channels_place(Order order) { return order == Order::channels_last ? "last" : "first"; }

} // namespace bench
