// What Linux knows about this process: its clock, threads, pages and calls.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace bench {

double now();
double thread_cpu_seconds();
std::string cpu_name();
/// A running total of the CPU seconds that other processes have used, or the hypervisor has taken away.
double others_cpu_seconds();

/// Returns once no other thread is running, so that one runtime's spinning workers cannot slow the next.
void wait_until_other_threads_rest();

/// A function of the plugin `name`, which lies beside the program. Throws if either is missing.
void *plugin_function(const std::string &name, const char *function);

/// Has malloc keep freed pages. Otherwise peers that allocate scratch space would be timed taking page faults.
void keep_freed_pages();

/// While it lives, every thread of the process is confined to one core.
class OneCore {
  public:
    OneCore();
    OneCore(const OneCore &) = delete;
    ~OneCore();

  private:
    std::function<void()> restore_;
};

/// Measures in a forked child, whose allocator and library nothing has warmed. Rethrows the child's exception.
double in_child(const std::function<double()> &measure);

double page_faults_during(const std::function<void()> &work);
/// The most memory, in bytes, that `work` held at once, and what it still holds.
struct Growth {
    double peak, kept;
};
Growth memory_growth_during(const std::function<void()> &work);
/// Calls to malloc and its kin on this thread; NaN where the C library is not glibc.
double allocations_during(const std::function<void()> &work);
/// 1 if `work`, run in a child after `warm_up`, makes a system call, else 0; NaN where the kernel cannot tell.
double makes_system_call(const std::function<void()> &warm_up, const std::function<void()> &work);

} // namespace bench
