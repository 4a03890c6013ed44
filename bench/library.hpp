// The library's contestants, which call it through its header as any program would.
#pragma once

#include "contestant.hpp"
#include "problems.hpp"

#include <autocast.h>

namespace bench {

/// Whose memory a result goes to. The library's is passed back as `out` on every call.
enum class Out { callers, librarys };

/// A scope is opened where the weight is not stored in the precision that is asked for. `prepacked` freezes it.
Contestant library_product(const Product &product, Terms terms, int threads, Out out = Out::callers);
Contestant library_prelu(const Activation &activation, Dtype from, Dtype scope, int threads, Out out = Out::callers);
Contestant library_cast(const Activation &activation, Dtype from, Dtype to, int threads, Out out = Out::callers);
/// With a frozen weight.
Contestant library_convolution(const Convolution &convolution, Dtype dtype, Order order, int threads);
Contestant library_layer(const Layer &layer, Dtype dtype, int threads);

inline Terms frozen(Dtype dtype) { return {dtype, dtype, Order::row_major, true}; }
inline Terms plain(Dtype dtype) { return {dtype, dtype, Order::row_major, false}; }

std::string library_description();

[[noreturn]] void throw_last_error();
inline void ok(ac_status status) {
    if (status != AC_OK)
        throw_last_error();
}

/// A descriptor that is freed with its last copy.
class Tensor {
  public:
    /// An empty one, for a result that the library allocates.
    Tensor();
    explicit Tensor(const View &view, bool freeze = false);
    ac_tensor *get() const { return tensor_.get(); }
    View view() const;

  private:
    std::shared_ptr<ac_tensor> tensor_;
};

/// An autocast scope, if there is a dtype.
class Scope {
  public:
    explicit Scope(std::optional<Dtype> dtype);
    Scope(const Scope &) = delete;
    ~Scope();

  private:
    bool open_;
};

Contestant library_contestant(std::string name, std::function<void(int64_t)> run, const Tensor &out, Check check,
                              int threads);

/// A loop of `call`, which returns a status, inside one scope.
template <class Call> std::function<void(int64_t)> looped_in(std::optional<Dtype> scope, Call call) {
    return [=](int64_t calls) {
        const Scope open(scope);
        for (int64_t i = 0; i < calls; i++)
            ok(call());
    };
}

} // namespace bench
