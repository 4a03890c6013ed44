#include "process.hpp"

#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <vector>

#include <dirent.h>
#include <dlfcn.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/times.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {
thread_local int64_t allocation_count = 0;
}

#ifdef __GLIBC__
// The program's definitions come before the C library's, for every library that it loads.
extern "C" {
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t size) noexcept { return allocation_count++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) noexcept { return allocation_count++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) noexcept { return allocation_count++, __libc_realloc(old, size); }
int posix_memalign(void **out, size_t alignment, size_t size) noexcept {
    allocation_count++;
    *out = __libc_memalign(alignment, size);
    return *out ? 0 : ENOMEM;
}
}
#endif

namespace bench {
namespace {

/// What follows "key:" in one of the kernel's text files.
std::string field_of(const std::string &path, const std::string &key) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
        if (line.compare(0, key.size(), key) == 0)
            return line.substr(std::min(line.size(), line.find_first_not_of(" \t", line.find(':') + 1)));
    return "";
}

double status_bytes(const std::string &key) { return 1024 * std::stod(field_of("/proc/self/status", key)); }

std::vector<pid_t> thread_ids() {
    std::vector<pid_t> ids;
    if (DIR *tasks = opendir("/proc/self/task")) {
        while (const dirent *entry = readdir(tasks))
            if (const pid_t id = std::atoi(entry->d_name))
                ids.push_back(id);
        closedir(tasks);
    }
    return ids;
}

bool another_thread_runs() {
    for (pid_t id : thread_ids())
        if (id != syscall(SYS_gettid) &&
            field_of("/proc/self/task/" + std::to_string(id) + "/status", "State")[0] == 'R')
            return true;
    return false;
}

void confine_threads(const cpu_set_t &cores) {
    for (pid_t id : thread_ids())
        sched_setaffinity(id, sizeof cores, &cores);
}

/// Runs `body` in a child, and gives the child's wait status.
int forked(const std::function<void()> &body) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0)
        throw std::runtime_error(std::string("cannot fork: ") + std::strerror(errno));
    if (child == 0) {
        body();
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status;
}

} // namespace

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double thread_cpu_seconds() {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9;
}

std::string cpu_name() {
    const auto field = [](const char *key) { return field_of("/proc/cpuinfo", key); };
    if (field("model name").empty() || field("cpu family").empty())
        return "CPU part " + field("CPU part") + " of implementer " + field("CPU implementer");
    return field("model name") + " (family " + field("cpu family") + ", model " + field("model\t") + ")";
}

double others_cpu_seconds() {
    std::ifstream stat("/proc/stat");
    std::string all_cpus;
    double user = 0, nice = 0, system = 0, idle = 0, iowait = 0, irq = 0, softirq = 0, steal = 0;
    stat >> all_cpus >> user >> nice >> system >> idle >> iowait >> irq >> softirq >> steal;
    tms own{};
    times(&own);
    const double ours = static_cast<double>(own.tms_utime + own.tms_stime + own.tms_cutime + own.tms_cstime);
    return (user + nice + system + steal - ours) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

void wait_until_other_threads_rest() {
    // Polling keeps this core awake. The limit is for a runtime that was told to spin for ever.
    const double deadline = now() + 0.3;
    while (another_thread_runs() && now() < deadline)
        sched_yield();
}

// Each plugin keeps its symbols to itself, since PyTorch carries a oneDNN of its own.
void *plugin_function(const std::string &name, const char *function) {
    void *plugin = dlopen(("$ORIGIN/" + name + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
    void *found = plugin ? dlsym(plugin, function) : nullptr;
    if (!found)
        throw std::runtime_error(dlerror());
    return found;
}

void keep_freed_pages() {
#ifdef __GLIBC__
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
#endif
}

OneCore::OneCore() {
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    confine_threads(one);
    restore_ = [all] { confine_threads(all); };
}

OneCore::~OneCore() { restore_(); }

double in_child(const std::function<double()> &measure) {
    struct Answer {
        double value;
        char error[512];
    };
    void *page = mmap(nullptr, sizeof(Answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        throw std::bad_alloc();
    auto *shared = static_cast<Answer *>(page);
    const int status = forked([&] {
        try {
            shared->value = measure();
        } catch (const std::exception &error) {
            std::snprintf(shared->error, sizeof shared->error, "%s", error.what());
        }
    });
    const Answer answer = *shared;
    munmap(page, sizeof(Answer));
    if (status != 0)
        throw std::runtime_error("the measuring process ended with wait status " + std::to_string(status));
    if (answer.error[0])
        throw std::runtime_error(answer.error);
    return answer.value;
}

double page_faults_during(const std::function<void()> &work) {
    rusage before{}, after{};
    getrusage(RUSAGE_SELF, &before);
    work();
    getrusage(RUSAGE_SELF, &after);
    return static_cast<double>(after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt);
}

Growth memory_growth_during(const std::function<void()> &work) {
    std::ofstream("/proc/self/clear_refs") << "5"; // starts the high-water mark afresh
    const double before = status_bytes("RssAnon");
    work();
    const double kept = status_bytes("RssAnon") - before;
    return {kept + status_bytes("VmHWM") - status_bytes("VmRSS"), kept};
}

double allocations_during(const std::function<void()> &work) {
    const int64_t before = allocation_count;
    work();
    return before ? static_cast<double>(allocation_count - before) : NAN;
}

double makes_system_call(const std::function<void()> &warm_up, const std::function<void()> &work) {
    // In strict mode the kernel ends a process at its first system call other than read, write and exit.
    const int status = forked([&] {
        warm_up();
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
            _exit(1);
        work();
        syscall(SYS_exit, 0);
    });
    return status == 0 ? 0 : WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? 1 : NAN;
}

} // namespace bench
